"""A method of a service: who answers it, and whose key it needs. Its types are in protos/."""

from collections.abc import Awaitable, Callable, Hashable
from dataclasses import dataclass

from grpc import StatusCode

from mserve.api.grpc import codes
from mserve.api.grpc.call import Call
from mserve.api.grpc.schema import Message
from mserve.api.keys import Role
from mserve.errors import ServeError

Handler = Callable[[Call, Message], Awaitable[Message]]
"""Answers one request. It returns the response or, on a stream, uses `Call.send`."""


def _one_lane(call: Call, request: Message) -> Hashable:
    return ""


@dataclass(frozen=True)
class Method:
    service: str
    name: str
    handler: Handler
    role: Role | None
    code_of: Callable[[ServeError], StatusCode] = codes.code_of

    # These two are for a stream of requests.
    lane_of: Callable[[Call, Message], Hashable | None] = _one_lane
    """Requests in one lane are answered in order. None is no lane."""
    response_for_error: Callable[[Message, ServeError], Message] | None = None
    """With this, one request's failure leaves the stream open."""
