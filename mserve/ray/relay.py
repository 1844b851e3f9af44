"""An ASGI application that passes requests and replies, as they come, to a server's sockets."""

from collections.abc import AsyncIterator, Mapping
from pathlib import Path

import aiohttp
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.types import Receive, Scope, Send
from yarl import URL

from mserve.errors import ServeError, Unavailable
from mserve.ray.routes import socket_for

_MAX_HEADER_BYTES = 64 << 10
_HOP_BY_HOP = {b"connection", b"keep-alive", b"te", b"trailer", b"transfer-encoding", b"upgrade"}
_NOT_FORWARDED = _HOP_BY_HOP | {b"expect"}
_NOT_RETURNED = _HOP_BY_HOP | {b"date", b"server"}  # Ray's proxy adds its own.
_RENAMED = {b"x-request-id": b"x-mserve-request-id"}  # Likewise, but the logs go by ours.


class Relay:
    def __init__(self, sockets: Mapping[str, Path]) -> None:
        self.sessions = {api: _session(path) for api, path in sockets.items()}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Ray cancels this when the client leaves. That closes the socket, as the client would."""
        if scope["type"] != "http":
            return
        try:
            reply = await self._forward(Request(scope, receive))
        except ServeError as error:
            fields = {"code": error.status, "type": error.type, "message": str(error)}
            await JSONResponse(fields, error.status)(scope, receive, send)
            return
        async with reply:
            named = ((name.lower(), value) for name, value in reply.raw_headers)
            headers = [(_RENAMED.get(n, n), value) for n, value in named if n not in _NOT_RETURNED]
            await send({"type": "http.response.start", "status": reply.status, "headers": headers})
            more = True
            while more:
                part = await reply.content.readany()
                more = not reply.content.at_eof()
                await send({"type": "http.response.body", "body": part, "more_body": more})

    async def close(self) -> None:
        for session in self.sessions.values():
            await session.close()

    async def _forward(self, request: Request) -> aiohttp.ClientResponse:
        scope = request.scope
        path = _without_prefix(_text(scope["raw_path"]), scope["root_path"])
        session = self.sessions[socket_for(request.method, path)]
        url = URL.build(path=path, query_string=_text(scope["query_string"]), encoded=True)
        headers = [(_text(n), _text(v)) for n, v in scope["headers"] if n not in _NOT_FORWARDED]
        try:
            return await session.request(
                request.method, url, headers=headers, data=_body(request), allow_redirects=False
            )
        except aiohttp.ClientError as error:
            raise Unavailable(
                f"This replica's server did not answer ({error}). The request may have run. "
                "Send it again if that is harmless."
            ) from error


def _session(socket: Path) -> aiohttp.ClientSession:
    """One that adds nothing, decodes nothing and sets no limit: the server has its own."""
    return aiohttp.ClientSession(
        "http://localhost",
        connector=aiohttp.UnixConnector(str(socket), limit=0),
        timeout=aiohttp.ClientTimeout(),
        cookie_jar=aiohttp.DummyCookieJar(),
        skip_auto_headers=("Accept", "Accept-Encoding", "Content-Type", "User-Agent"),
        auto_decompress=False,
        max_field_size=_MAX_HEADER_BYTES,
    )


def _body(request: Request) -> AsyncIterator[bytes] | None:
    has_body = "content-length" in request.headers or "transfer-encoding" in request.headers
    return request.stream() if has_body else None


def _without_prefix(raw_path: str, route_prefix: str) -> str:
    # By segments, since the prefix has been percent-decoded and the path has not.
    return "/" + "/".join(raw_path.split("/")[1 + route_prefix.count("/") :])


def _text(raw: bytes) -> str:
    return raw.decode(errors="replace")
