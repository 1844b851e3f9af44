"""ModelInfer and ModelStreamInfer."""

import contextlib
from collections.abc import Hashable

from mserve.api.grpc import kserve_json, tensors
from mserve.api.grpc.call import Call
from mserve.api.grpc.schema import Message, message_class
from mserve.errors import ServeError
from mserve.models.answer import Answer
from mserve.models.model import Model
from mserve.models.triton import service as core
from mserve.wire import Request
from mserve_handlers.triton import messages
from mserve_handlers.triton.messages import InferRequest, InferResponse

_Response = message_class("inference.ModelInferResponse")
_StreamResponse = message_class("inference.ModelStreamInferResponse")


async def infer(call: Call, message: Message, *, typed: bool = False) -> Message:
    model, request, version = await _read(call, message)
    if model.plan.tensors:
        with _answer(call, model, request, version) as answer:
            response = messages.decode_response((await answer.next()).body)
    else:
        response = await kserve_json.infer(call, model, request, version)
    reply = _Response(model_name=model.name, model_version=model.version, id=request.id)
    tensors.write_response(response, reply, typed=typed)
    return reply


async def stream(call: Call, message: Message) -> None:
    model, request, version = await _read(call, message)
    wants_empty_final = (request.parameters or {}).pop("triton_enable_empty_final_response", False)
    if not model.plan.tensors:
        whole = await kserve_json.infer(call, model, request, version)
        await call.send(_part(model, request.id, whole, final=True))
        return
    request.streams = True
    with _answer(call, model, request, version) as answer:
        while True:
            reply = await answer.next()  # A decoupled model's last may have no body.
            if reply.body or (reply.final and wants_empty_final):
                response = messages.response_from(model.name, reply.body)
                await call.send(_part(model, request.id, response, final=reply.final))
            if reply.final:
                return


async def _read(call: Call, message: Message) -> tuple[Model, InferRequest, str | None]:
    version = message.model_version or None
    return await call.find(message.model_name, version), tensors.read_request(message), version


def _answer(call: Call, model: Model, request: InferRequest, version: str | None) -> Answer:
    sent = Request(call.id, core.encode(request), messages.CONTENT_TYPE, call.headers())
    return Answer(model, sent, asked_version=version)


def lane_of(call: Call, message: Message) -> Hashable | None:
    """As in Triton, responses keep the order of the requests, unless the model is decoupled."""
    with contextlib.suppress(ServeError):
        model = call.service.registry.find(message.model_name, message.model_version or None)
        if model.plan.tensors and model.plan.tensors.is_decoupled:
            return None
    return "in order"


def failure(message: Message, error: ServeError) -> Message:
    part = _StreamResponse(error_message=str(error) or f"The request failed with {error.status}.")
    part.infer_response.id = message.id
    part.infer_response.parameters["triton_final_response"].bool_param = True
    return part


def _part(model: Model, client_id: str, response: InferResponse, *, final: bool) -> Message:
    part = _StreamResponse(error_message=response.error)
    reply = part.infer_response
    reply.model_name, reply.model_version, reply.id = model.name, model.version, client_id
    tensors.write_response(response, reply)
    reply.parameters["triton_final_response"].bool_param = final
    return part
