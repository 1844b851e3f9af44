"""Messages on a stream socket, as length-prefixed msgpack.

A large body or field is never encoded, but goes ahead of its batch (benchmark: `echo-1mb`). It is
put in the tray if there is room. Otherwise it is a raw frame, which the worker receives straight
into the bytearray that the handler gets.
"""

import struct
from collections import deque
from typing import Any, Generic, TypeVar

import msgspec

from mserve.tray import Tray
from mserve.wire import Batch, Message, Request

LARGE_BYTES = 1 << 16

_LENGTH = struct.Struct("<q")  # Negative for a raw frame, and zero for a place in the tray.
_PLACE = struct.Struct("<qqq")  # That zero, the start and the size.
_encode_into = msgspec.msgpack.Encoder().encode_into

M = TypeVar("M")


def frame(message: Message, frames: bytearray | None = None) -> bytearray:
    """The message, appended to `frames` if they are given."""
    frames = bytearray() if frames is None else frames
    start = len(frames)
    _encode_into(message, frames, start + _LENGTH.size)
    _LENGTH.pack_into(frames, start, len(frames) - start - _LENGTH.size)
    return frames


class FrameWriter:
    """Gathers messages for one write."""

    def __init__(self, tray: Tray | None = None) -> None:
        self._tray = tray
        self._earlier: list[bytes | bytearray] = []
        self._frames = bytearray()

    def add(self, message: Message) -> None:
        if type(message) is Batch:
            for request in message.requests:
                if request.fields or (request.body and len(request.body) >= LARGE_BYTES):
                    rest = [self._apart(message.id, each) for each in message.requests]
                    message = Batch(message.id, message.kind, rest)
                    break
        frame(message, self._frames)

    def take(self) -> list[bytes | bytearray]:
        pieces = [*self._earlier, self._frames]
        self._earlier, self._frames = [], bytearray()
        return pieces

    def _apart(self, batch_id: int, request: Request) -> Request:
        inputs: dict[str | None, Any] = dict(
            [(None, request.body), *(request.fields or {}).items()]
        )
        large = [name for name, value in inputs.items() if value and len(value) >= LARGE_BYTES]
        for name in large:
            self._send_ahead(batch_id, inputs[name])
            inputs[name] = b""
        if not large:
            return request
        body = inputs.pop(None)
        fields = request.fields and inputs
        return msgspec.structs.replace(request, body=body, fields=fields, sent_apart=(*large,))

    def _send_ahead(self, batch_id: int, body: bytes | bytearray) -> None:
        if self._tray and (start := self._tray.put(batch_id, body)) is not None:
            self._frames += _PLACE.pack(0, start, len(body))
        else:
            self._earlier += (self._frames + _LENGTH.pack(-len(body)), body)
            self._frames = bytearray()


class FrameReader(Generic[M]):
    """Turns a stream of bytes, cut anywhere, back into messages of the given types."""

    def __init__(self, types: Any, tray: Tray | None = None) -> None:
        self._tray = tray
        # The part of a large body that is still to come. Fill it through `feed`, or else directly.
        self.unfilled = memoryview(b"")
        self._decode = msgspec.msgpack.Decoder(types).decode
        self._pending = bytearray()
        self._bodies: deque[bytearray] = deque()

    def feed(self, data: bytes | memoryview) -> list[M]:
        if self.unfilled:
            data = memoryview(data)[self._fill(memoryview(data)) :]
        self._pending += data
        messages = []
        start, size = 0, len(self._pending)
        with memoryview(self._pending) as pending:
            while (body := start + _LENGTH.size) <= size:
                (length,) = _LENGTH.unpack_from(pending, start)
                if length < 0:
                    self._bodies.append(bytearray(-length))
                    self.unfilled = memoryview(self._bodies[-1])
                    start = body + self._fill(pending[body:])
                    continue
                if not length and self._tray:
                    if start + _PLACE.size > size:
                        break
                    self._bodies.append(self._tray.get(*_PLACE.unpack_from(pending, start)[1:]))
                    start += _PLACE.size
                    continue
                if body + length > size:
                    break
                start = body + length
                messages.append(self._decode(pending[body:start]))
                if self._bodies:
                    self._reunite(messages[-1])
        del self._pending[:start]
        return messages

    def filled(self, count: int) -> None:
        # No view may be left on a finished body, as the handler could then not resize it.
        self.unfilled = self.unfilled[count:] if count < len(self.unfilled) else memoryview(b"")

    def _fill(self, data: memoryview) -> int:
        count = min(len(data), len(self.unfilled))
        self.unfilled[:count] = data[:count]
        self.filled(count)
        return count

    def _reunite(self, batch: Batch) -> None:
        for request in batch.requests:
            for name in request.sent_apart:
                if request.fields and name is not None:
                    request.fields[name] = self._bodies.popleft()
                else:
                    request.body = self._bodies.popleft()
            request.sent_apart = ()
