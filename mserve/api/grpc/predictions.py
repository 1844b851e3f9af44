"""TorchServe's InferenceAPIsService."""

import json
import uuid

from mserve.api import operations
from mserve.api.grpc import codes
from mserve.api.grpc.call import Call
from mserve.api.grpc.method import Method
from mserve.api.grpc.schema import Message, message_class
from mserve.api.keys import Role
from mserve.errors import ServeError
from mserve.models.answer import Answer
from mserve.models.model import Model
from mserve.wire import Kind, Reply, Request

_PACKAGE = "org.pytorch.serve.grpc.inference"
_SERVICE = f"{_PACKAGE}.InferenceAPIsService"
_Health = message_class(f"{_PACKAGE}.TorchServeHealthResponse")
_Response = message_class(f"{_PACKAGE}.PredictionResponse")
_ErrorInfo = message_class("google.rpc.ErrorInfo")


async def _ping(call: Call, _: Message) -> Message:
    return _Health(health=json.dumps(operations.ping(call.service)[0], indent=2))


async def _predict(call: Call, message: Message) -> Message:
    answer, sequence_id = await _prepare(call, message)
    with answer:
        reply = await answer.whole()
    return _Response(prediction=body_of(reply), sequence_id=sequence_id)


async def _stream(call: Call, message: Message) -> None:
    if _named_sequence(call, message):  # Held here, so a client may send a whole sequence at once.
        await call.wait_for_turn()
    answer, sequence_id = await _prepare(call, message)
    with answer:
        while True:
            reply = await answer.next()
            await call.send(_Response(prediction=body_of(reply), sequence_id=sequence_id))
            if reply.final:
                return


async def _prepare(call: Call, message: Message) -> tuple[Answer, str | None]:
    version = message.model_version or None
    model = await call.find(message.model_name, version)
    request = Request(call.id, headers=call.headers(), fields=dict(message.input))
    sequence_id = None
    if model.settings.sequence_batching or message.sequence_id:
        sequence_id = _join_sequence(call, message, model, request)
    batched_as = sequence_id if model.settings.sequence_batching else None
    return Answer(model, request, Kind.PREDICT, batched_as, version), sequence_id


def _named_sequence(call: Call, message: Message) -> str:
    header = call.service.settings.ts_header_key_sequence_id.lower()
    return message.sequence_id or call.header(header)


def _join_sequence(call: Call, message: Message, model: Model, request: Request) -> str:
    """Gives the handler the headers that it would get over REST, and returns the id."""
    id_header, *flags = model.plan.load.sequence_headers
    # Metadata is fixed for a whole stream, so the start and the end are marked among the inputs.
    added = {flag: "true" for flag in flags if message.input.get(flag, b"").lower() == b"true"}
    added[id_header] = _named_sequence(call, message)
    if not added[id_header]:
        added |= {id_header: f"ts-seq-{uuid.uuid4()}", flags[0]: "true"}
    request.headers = [*request.headers, *((k.encode(), v.encode()) for k, v in added.items())]
    return added[id_header]


def body_of(reply: Reply) -> bytes:
    """A status of 400 or more from the handler fails the call, with its body as the details."""
    if reply.status >= 400:
        details = (reply.reason, reply.body[:8192].decode(errors="replace"))
        message = ": ".join(filter(None, details)) or f"The handler set the status {reply.status}."
        raise ServeError(message, reply.status)
    return reply.body


def _failure(message: Message, error: ServeError) -> Message:
    status = {"code": codes.code_of_prediction(error).value[0], "message": codes.details_of(error)}
    response = _Response(sequence_id=message.sequence_id or None, status=status)
    response.status.details.add().Pack(_ErrorInfo(reason=error.type))
    return response


METHODS = [
    Method(_SERVICE, "Ping", _ping, None),
    Method(_SERVICE, "Predictions", _predict, Role.INFERENCE, codes.code_of_prediction),
    Method(_SERVICE, "StreamPredictions", _stream, Role.INFERENCE, codes.code_of_prediction),
    Method(
        _SERVICE,
        "StreamPredictions2",
        _stream,
        Role.INFERENCE,
        lane_of=_named_sequence,
        response_for_error=_failure,
    ),
]
