"""The Open Inference Protocol's service, under the standard's name and under TorchServe's."""

import functools

from mserve import __version__
from mserve.api.grpc import codes, model_infer, tensors
from mserve.api.grpc.call import Call
from mserve.api.grpc.method import Method
from mserve.api.grpc.schema import Message, message_class
from mserve.api.keys import Role
from mserve.errors import ServeError
from mserve.models.model import Model
from mserve.models.triton import EXTENSIONS, repository
from mserve.models.triton import service as core
from mserve.models.triton.schema import to_message

_STANDARD = "inference.GRPCInferenceService"
_TORCHSERVE = "org.pytorch.serve.grpc.openinference.GRPCInferenceService"

_UNSUPPORTED = {
    "ModelStatistics": "mserve keeps no statistics route. Read /metrics on the metrics port.",
    "TraceSetting": "mserve has no trace settings.",
    "LogSettings": "mserve cannot change its logging while it runs. Set log_level.",
    **{
        f"{kind}SharedMemory{action}": tensors.NO_SHARED_MEMORY
        for kind in ("System", "Cuda")
        for action in ("Status", "Register", "Unregister")
    },
}


def _response(method: str, /, **fields: object) -> Message:
    return message_class(f"inference.{method}Response")(**fields)


async def _server_live(call: Call, _: Message) -> Message:
    return _response("ServerLive", live=True)


async def _server_ready(call: Call, _: Message) -> Message:
    return _response("ServerReady", ready=call.service.health().is_ready)


async def _server_metadata(call: Call, _: Message) -> Message:
    return _response("ServerMetadata", name="mserve", version=__version__, extensions=EXTENSIONS)


async def _model_ready(call: Call, message: Message) -> Message:
    ready = core.is_ready(call.service.registry, message.name, message.version or None)
    return _response("ModelReady", ready=ready)


async def _described(call: Call, message: Message) -> Model:
    return await core.described(call.service.registry, message.name, message.version or None)


async def _model_metadata(call: Call, message: Message) -> Message:
    model = await _described(call, message)
    metadata = core.metadata(call.service.registry, model, message.version or None)
    return _response("ModelMetadata", **metadata)


async def _model_config(call: Call, message: Message) -> Message:
    config = to_message(core.config(await _described(call, message)))
    response = _response("ModelConfig")
    response.config.ParseFromString(config.SerializeToString())  # Its class is from another pool.
    return response


async def _index(call: Call, message: Message) -> Message:
    rows = await repository.index(call.service, only_ready=message.ready)
    return _response("RepositoryIndex", models=[row._asdict() for row in rows])


async def _load(call: Call, message: Message) -> Message:
    parameters = tensors.read_parameters(message.parameters)
    await repository.load(call.service, message.model_name, parameters)
    return _response("RepositoryModelLoad")


async def _unload(call: Call, message: Message) -> Message:
    with_steps = tensors.read_parameters(message.parameters).get("unload_dependents") is True
    await repository.unload(call.service, message.model_name, with_steps=with_steps)
    return _response("RepositoryModelUnload")


async def _refuse(reason: str, call: Call, _: Message) -> Message:
    raise ServeError(reason, 501)


METHODS = [
    *(
        method
        for service in (_STANDARD, _TORCHSERVE)
        for method in (
            Method(service, "ServerLive", _server_live, None),
            Method(service, "ServerReady", _server_ready, None),
            Method(service, "ServerMetadata", _server_metadata, None),
            Method(service, "ModelReady", _model_ready, None),
            Method(service, "ModelMetadata", _model_metadata, Role.INFERENCE),
        )
    ),
    # TorchServe's clients read only typed contents, and Triton's only raw ones.
    Method(
        _TORCHSERVE,
        "ModelInfer",
        functools.partial(model_infer.infer, typed=True),
        Role.INFERENCE,
        codes.code_of_prediction,
    ),
    Method(_STANDARD, "ModelInfer", model_infer.infer, Role.INFERENCE),
    Method(
        _STANDARD,
        "ModelStreamInfer",
        model_infer.stream,
        Role.INFERENCE,
        lane_of=model_infer.lane_of,
        response_for_error=model_infer.failure,
    ),
    Method(_STANDARD, "ModelConfig", _model_config, Role.INFERENCE),
    Method(_STANDARD, "RepositoryIndex", _index, Role.MANAGEMENT),
    Method(_STANDARD, "RepositoryModelLoad", _load, Role.MANAGEMENT),
    Method(_STANDARD, "RepositoryModelUnload", _unload, Role.MANAGEMENT),
    *(
        Method(_STANDARD, name, functools.partial(_refuse, reason), None)
        for name, reason in _UNSUPPORTED.items()
    ),
]
