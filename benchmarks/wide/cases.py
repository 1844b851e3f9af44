"""Every case. Those with the same profile share one start of each server."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import NamedTuple

from benchmarks.wide import lifecycle, traffic
from benchmarks.wide.figure import Figure
from benchmarks.wide.server import Profile, Server


class Case(NamedTuple):
    measure: Callable[[Server], Iterable[Figure]]
    profile: Profile = "plain"
    on_peer: bool = True


_CHUNKED, _CLOSE = {"Transfer-Encoding": "chunked"}, {"Connection": "close"}
CASES = {
    "help": Case(lifecycle.help_text),
    "json": Case(partial(traffic.small, "JSON, 100 bytes")),
    "json-1mb": Case(traffic.large_json),
    "chunked": Case(partial(traffic.small, "Chunked bodies", headers=_CHUNKED)),
    "close": Case(partial(traffic.small, "Connection: close", headers=_CLOSE)),
    "connections": Case(partial(traffic.small, "2,000 busy connections", clients=2000)),
    "rest-body": Case(partial(traffic.large, "REST", "body")),
    "rest-reply": Case(partial(traffic.large, "REST", "reply")),
    "grpc-body": Case(partial(traffic.large, "gRPC", "body")),
    "grpc-reply": Case(partial(traffic.large, "gRPC", "reply")),
    "streaming": Case(traffic.streaming),
    "workflow": Case(traffic.workflow),
    "images": Case(traffic.images),
    "overlap": Case(traffic.overlap, on_peer=False),
    "step": Case(lifecycle.step, on_peer=False),
    "kill-builtin": Case(partial(lifecycle.recovery, "distilbert", "built-in"), on_peer=False),
    "kill-custom": Case(partial(lifecycle.recovery, "sentiment", "user's handler")),
    "2gb": Case(lifecycle.heavy),
    "tokens": Case(partial(traffic.small, "Tokens on"), "tokens"),
    "tls": Case(partial(traffic.small, "TLS on"), "tls"),
    "100-models": Case(lifecycle.crowd, "crowd"),
    "budget": Case(lifecycle.budget, "budget", on_peer=False),
}
