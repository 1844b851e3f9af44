"""TorchServe's ManagementAPIsService."""

import json
from collections.abc import Awaitable, Callable

from mserve.api import operations
from mserve.api.grpc.call import Call
from mserve.api.grpc.method import Handler, Method
from mserve.api.grpc.schema import Message, message_class
from mserve.api.keys import Role
from mserve.api.operations import Status
from mserve.api.parameters import Parameters
from mserve.models.service import Service

_PACKAGE = "org.pytorch.serve.grpc.management"
_Response = message_class(f"{_PACKAGE}.ManagementResponse")


def _parameters(message: Message) -> Parameters:
    """A field at its default counts as not given. Unlike REST, nothing waits unless asked."""
    given = {field.name: value for field, value in message.ListFields()}
    return Parameters({"synchronous": False} | given)


def _model(parameters: Parameters) -> tuple[str, str | None]:
    return parameters.required("model_name"), parameters.text("model_version")


async def _list(call: Call, message: Message) -> Message:
    page = operations.list_models(call.service, _parameters(message))
    return _Response(msg=json.dumps(page, indent=2))


async def _describe(call: Call, message: Message) -> Message:
    parameters = _parameters(message)
    models = await operations.describe_models(
        call.service, *_model(parameters), parameters, call.id
    )
    return _Response(msg=json.dumps(models, indent=2))


def _change(apply: Callable[[Service, Parameters], Awaitable[Status]]) -> Handler:
    async def handler(call: Call, message: Message) -> Message:
        service, parameters = call.service, _parameters(message)
        status = await service.change(lambda: apply(service, parameters))
        return _Response(msg=status.text)

    return handler


async def _scale(service: Service, parameters: Parameters) -> Status:
    return await operations.scale(service, *_model(parameters), parameters)


async def _set_default(service: Service, parameters: Parameters) -> Status:
    name, version = parameters.required("model_name"), parameters.required("model_version")
    return await operations.set_default(service, name, version)


async def _unregister(service: Service, parameters: Parameters) -> Status:
    return await operations.unregister(service, *_model(parameters))


METHODS = [
    Method(f"{_PACKAGE}.ManagementAPIsService", name, handler, Role.MANAGEMENT)
    for name, handler in {
        "ListModels": _list,
        "DescribeModel": _describe,
        "RegisterModel": _change(operations.register),
        "ScaleWorker": _change(_scale),
        "SetDefault": _change(_set_default),
        "UnregisterModel": _change(_unregister),
    }.items()
]
