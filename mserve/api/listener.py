"""A socket that serves HTTP, and the guards on its connections."""

import asyncio
import contextlib
import errno
import functools
import logging
import os
import socket
import ssl
from collections.abc import Awaitable
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

from aiohttp import web
from aiohttp.http import HttpProcessingError

from mserve.api.express import ExpressLane
from mserve.api.site import Site
from mserve.config.address import Address
from mserve.errors import ConfigError

log = logging.getLogger(__name__)

_BACKLOG = 4096
_MAX_HEADER_BYTES = 64 << 10
_LAST_WRITES_S = 5.0


class _Connection(web.RequestHandler):
    """May idle between requests, as pools do, but must send each one's headers promptly."""

    __slots__ = ("_headers_due", "_is_answering", "_stall_s")

    def watched(self, stall_s: float) -> "_Connection":
        self._stall_s, self._is_answering = stall_s, False
        self._headers_due: asyncio.TimerHandle | None = None
        return self

    async def answer(self, site: Site, request: web.BaseRequest) -> web.StreamResponse:
        self._stop_clock()
        self._is_answering = True
        try:
            return await site.handle(request)
        finally:
            self._is_answering = False

    def data_received(self, data: bytes) -> None:
        if data and not (self._is_answering or self._headers_due):
            loop = asyncio.get_running_loop()
            self._headers_due = loop.call_later(self._stall_s, self.force_close)
        super().data_received(data)

    def connection_lost(self, exc: BaseException | None) -> None:
        self._stop_clock()
        super().connection_lost(exc)

    def _stop_clock(self) -> None:
        if self._headers_due:
            self._headers_due.cancel()
            self._headers_due = None

    def log_exception(self, *args: Any, **kwargs: Any) -> None:
        # Malformed HTTP has had its 400, and is not worth a traceback.
        is_clients = isinstance(
            kwargs.get("exc_info"), HttpProcessingError | web.RequestPayloadError
        )
        log.log(logging.DEBUG if is_clients else logging.ERROR, *args, **kwargs)


class Listener:
    def __init__(self, site: Site) -> None:
        def handle(request: web.BaseRequest) -> Awaitable[web.StreamResponse]:
            return cast(_Connection, request.protocol).answer(site, request)

        # Cancelling the handler is how a request leaves the queue when its client leaves.
        self._http = web.Server(handle, handler_cancellation=True)
        self._stall_s = site.service.settings.client_timeout_s
        self._lanes: set[ExpressLane] = set()
        self._connect = functools.partial(ExpressLane, site, self._slow_lane, self._lanes)
        self._server: asyncio.Server | None = None
        self._socket_file: Path | None = None

    async def open(self, address: Address, setting: str, tls: ssl.SSLContext | None) -> Address:
        """Returns the address as bound, which differs when port 0 was asked for."""
        loop = asyncio.get_running_loop()
        try:
            if address.scheme == "unix":
                _refuse_if_served(address.path)
                self._server = await loop.create_unix_server(
                    self._connect, address.path, backlog=_BACKLOG
                )
                self._socket_file = Path(address.path)
                return address
            self._server = await loop.create_server(
                self._connect, address.host, address.port, ssl=tls, backlog=_BACKLOG
            )
        except OSError as error:
            in_use = error.errno == errno.EADDRINUSE
            reason = os.strerror(error.errno) if error.errno and error.errno > 0 else error
            raise ConfigError(
                f"Cannot listen on {address}: {reason}. "
                f"{'Stop what is using it, or change' if in_use else 'Check'} {setting} "
                "in config.properties."
            ) from error
        for sock in self._server.sockets:
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)  # Finds vanished peers.
            stall_ms = min(int(self._stall_s * 1000), 2**31 - 1)  # For a client that stops reading.
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, stall_ms)
        return replace(address, port=self._server.sockets[0].getsockname()[1])

    async def close(self) -> None:
        if self._server:
            self._server.close()
        if self._socket_file:
            self._socket_file.unlink(missing_ok=True)
        self._http.pre_shutdown()
        for lane in self._lanes:
            lane.transport.close()  # Which first sends what has been written.
        await self._http.shutdown(_LAST_WRITES_S)
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_LAST_WRITES_S):
                while self._lanes:
                    await asyncio.sleep(0.005)

    def _slow_lane(self) -> _Connection:
        return _Connection(
            self._http,
            loop=asyncio.get_running_loop(),
            access_log=None,  # type: ignore[arg-type]
            auto_decompress=False,  # TorchServe leaves that to handlers.
            max_line_size=_MAX_HEADER_BYTES,
            max_field_size=_MAX_HEADER_BYTES,
        ).watched(self._stall_s)


def _refuse_if_served(path: str) -> None:
    """The event loop would take over a socket file even from a live server."""
    with socket.socket(socket.AF_UNIX) as probe:
        probe.setblocking(False)
        with contextlib.suppress(FileNotFoundError, ConnectionRefusedError):
            probe.connect(path)
            raise OSError(errno.EADDRINUSE, "in use")
