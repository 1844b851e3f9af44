"""The frontend's end of a worker's socket."""

import asyncio
import contextlib
import socket
from collections.abc import Callable
from typing import Any, Generic, TypeVar, cast

from mserve import frames, wire
from mserve.tray import Tray

# The default would split a large body into many small writes, each with a wake-up of its own.
_SOCKET_BUFFER_BYTES = 4 << 20


M = TypeVar("M")


class Link(asyncio.Protocol, Generic[M]):
    def __init__(
        self, incoming: Any, on_message: Callable[[M], None], tray: Tray | None = None
    ) -> None:
        self._loop = asyncio.get_running_loop()
        self._on_message = on_message
        self._frames = frames.FrameReader[M](incoming)
        self._outgoing = frames.FrameWriter(tray)
        self._has_outgoing = False
        self._transport: asyncio.Transport | None = None
        self._socket, self.far_end = socket.socketpair()
        for end in (self._socket, self.far_end):
            end.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _SOCKET_BUFFER_BYTES)
        self.closed: asyncio.Future[None] = self._loop.create_future()

    async def open(self) -> None:
        await self._loop.create_unix_connection(lambda: self, sock=self._socket)

    def send(self, message: wire.Message) -> None:
        # Whatever one turn of the event loop sends leaves in one write (benchmark: `echo`).
        if not self._has_outgoing:
            self._has_outgoing = True
            self._loop.call_soon(self.flush)
        self._outgoing.add(message)

    def hang_up(self) -> None:
        """Tell the worker to exit."""
        self.flush()
        if self._transport:
            self._transport.write_eof()

    def expect_no_more(self) -> None:
        """Close after what has arrived, even if a stray grandchild holds the other end open."""
        if self._transport:
            with contextlib.suppress(OSError):
                self._socket.shutdown(socket.SHUT_RD)

    def close(self) -> None:
        self.far_end.close()
        if self._transport:
            self._transport.abort()
        elif not self.closed.done():
            self._socket.close()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self.flush()

    def data_received(self, data: bytes) -> None:
        for message in self._frames.feed(data):
            self._on_message(message)

    def connection_lost(self, exc: Exception | None) -> None:
        self._transport = None
        self.closed.set_result(None)

    def flush(self) -> None:
        if self._has_outgoing and (self._transport or self.closed.done()):
            self._has_outgoing, pieces = False, self._outgoing.take()
            if self._transport and not self._transport.is_closing():
                self._transport.writelines(pieces)
