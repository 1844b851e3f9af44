"""Calls from a handler to the other models of its server."""

import json
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, NamedTuple

from mserve_handlers.errors import PredictionException

# A call of this content type asks only whether the model takes requests. No handler sees it.
PROBE = "application/vnd.mserve.probe"
# These load and unload it. The body is the parameters of the repository's route, in JSON.
LOAD, UNLOAD = "application/vnd.mserve.load", "application/vnd.mserve.unload"


class CallReply(NamedTuple):
    status: int
    body: bytes
    headers: dict[str, str]
    final: bool  # False for a streamed part.
    error: str | None  # It begins with the path of models, as in "tokenizer -> encoder: ...".


class CallFailed(PredictionException):
    """Left uncaught, it gives the client the callee's status and the path that led to it."""


OnReply = Callable[[CallReply], None]
# Called with the model, its version, the body, its content type and the receiver of the replies.
CallSender = Callable[[str, str | None, bytes, str, OnReply], None]


def encode(data: Any) -> tuple[bytes, str]:
    """The body and content type with which the callee's handler gets `data` back as it is."""
    if isinstance(data, bytes | bytearray):
        return bytes(data), "application/octet-stream"
    if isinstance(data, str):
        return data.encode(), "text/plain; charset=utf-8"
    return json.dumps(data, default=lambda array: array.tolist()).encode(), "application/json"


def collect(result: Future[Any]) -> OnReply:
    """Joins a call's replies, and completes `result` with what the callee's handler returned."""
    parts: list[bytes] = []

    def receive(reply: CallReply) -> None:
        parts.append(reply.body)
        if not (reply.final and result.set_running_or_notify_cancel()):
            return
        try:
            if reply.error is not None:
                raise CallFailed(reply.error, reply.status)
            result.set_result(_decode(parts, reply.headers.get("Content-Type", "")))
        except (CallFailed, ValueError) as error:
            result.set_exception(error)

    return receive


def _decode(parts: list[bytes], content_type: str) -> Any:
    if content_type.startswith("application/json"):
        values = [json.loads(part) for part in parts]
        return values if len(values) > 1 else values[0]
    body = b"".join(parts)
    return body.decode() if content_type.startswith("text/") else body
