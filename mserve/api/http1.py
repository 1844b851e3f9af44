"""The narrow, strict subset of HTTP/1.1 that the express lane reads and writes."""

import functools
import re
import time
from collections.abc import Mapping
from email.utils import formatdate
from http.client import responses

import msgspec

from mserve.api.routing import Route, Router, Translate
from mserve.errors import ServeError
from mserve.scheduling.job import Job
from mserve.wire import Reply

MAX_HEAD_BYTES = 8192
STREAM_HEADERS = {"ts_stream_next": "true"}

_HEAD = re.compile(
    rb"(POST|PUT) (/[\w./-]+) HTTP/1\.1\r\n((?:[\w-]+: (?:[!-~]|[!-~][ -~]*[!-~])\r\n){1,100})\r\n"
)
# Each of these asks for something that only aiohttp's path does.
_NOT_PLAIN = {"transfer-encoding", "content-encoding", "expect", "upgrade", "x-server-timing"}
_NOT_PLAIN |= {"proxy-connection", "sec-websocket-key1"}
_WITHOUT_A_BODY = (204, 304)


class Head(msgspec.Struct, gc=False):
    method: str
    target: str
    route: Route
    translate: Translate | None
    model: str
    version: str | None
    raw_headers: list[tuple[bytes, bytes]]
    headers: dict[str, str]  # By lower-case name.
    content_type: str
    length: int


# Clients repeat their headers to the byte, apart from a length that takes few values.
@functools.lru_cache(maxsize=1024)
def parse_head(router: Router, raw: bytes) -> Head | None:
    """None for anything but a plain prediction."""
    if not (match := _HEAD.fullmatch(raw)):
        return None
    method, target = match[1].decode(), match[2].decode()
    raw_headers = [(n, v) for n, _, v in (line.partition(b": ") for line in match[3].splitlines())]
    headers = {name.decode().lower(): value.decode() for name, value in raw_headers}
    length = headers.get("content-length", "")
    if (
        len(headers) != len(raw_headers)
        or not _NOT_PLAIN.isdisjoint(headers)
        or not (length.isdigit() and len(length) < 19 and "host" in headers)
        or headers.get("connection", "keep-alive").lower() != "keep-alive"
    ):
        return None
    try:
        route, path = router.resolve(method, target)
    except ServeError:
        return None
    if not route.express:
        return None
    model, version, content_type = (
        path["model"],
        path.get("version"),
        headers.get("content-type", ""),
    )
    return Head(
        method,
        target,
        route,
        route.translate,
        model,
        version,
        raw_headers,
        headers,
        content_type,
        int(length),
    )


class ResponseWriter:
    def __init__(self, standard_headers: Mapping[str, str]) -> None:
        self._standard_headers = standard_headers
        self._start = ""  # Of the latest response, which the next one often shares.
        self._made_for = Reply(0, 0)
        self._stale_at = 0.0

    def head(self, reply: Reply, job: Job) -> bytes:
        """Of a whole response or, if the reply is a part, of a chunked one."""
        last = self._made_for
        if (
            job.arrived_at > self._stale_at
            or reply.headers != last.headers
            or reply.status != last.status
            or reply.reason != last.reason
        ):
            self._make_start(reply, job.arrived_at)
        if not reply.final:
            framing = _lines({**STREAM_HEADERS, "Transfer-Encoding": "chunked"})
            return f"{self._start}{job.request.id}\r\n{framing}\r\n".encode()
        if reply.status in _WITHOUT_A_BODY:
            reply.body = b""
            return f"{self._start}{job.request.id}\r\n\r\n".encode()
        return (
            f"{self._start}{job.request.id}\r\nContent-Length: {len(reply.body)}\r\n\r\n".encode()
        )

    def _make_start(self, reply: Reply, now: float) -> None:
        headers = {**self._standard_headers, **reply.headers, "Date": _date(int(time.time()))}
        reason = reply.reason or responses.get(reply.status, "")
        self._start = f"HTTP/1.1 {reply.status} {reason}\r\n{_lines(headers)}x-request-id: "
        self._made_for = Reply(0, reply.status, b"", reply.headers, reply.reason)
        self._stale_at = now + 0.5


def chunk(part: Reply) -> bytes:
    data = b"%x\r\n%b\r\n" % (len(part.body), part.body) if part.body else b""
    return data + b"0\r\n\r\n" if part.final else data


def _lines(headers: Mapping[str, str]) -> str:
    return "".join([f"{name}: {value}\r\n" for name, value in headers.items()])


@functools.lru_cache(maxsize=1)
def _date(second: int) -> str:
    return formatdate(second, usegmt=True)
