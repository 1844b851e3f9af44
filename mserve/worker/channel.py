"""The worker's end of a socket to the frontend."""

import os
import socket
import threading
from collections import deque
from typing import Any, Generic, TypeVar

from mserve import frames, wire
from mserve.tray import Tray

M = TypeVar("M")


class Channel(Generic[M]):
    def __init__(self, fd: int, incoming: Any, tray: Tray | None = None) -> None:
        self._socket = socket.socket(fileno=fd)
        self._socket.setblocking(True)
        self._socket.set_inheritable(False)
        self._buffer = memoryview(bytearray(frames.LARGE_BYTES))
        self._frames = frames.FrameReader[M](incoming, tray)
        self._received: deque[M] = deque()
        self._sending = threading.Lock()  # Handlers stream from their own threads.
        self._owner = os.getpid()

    def receive(self) -> M | None:
        """Wait for the next message. None means that the other end has hung up."""
        return self._received.popleft() if self._received or self.peek() is not None else None

    def peek(self) -> M | None:
        while not self._received:
            unfilled = self._frames.unfilled
            try:
                count = self._socket.recv_into(unfilled or self._buffer)
            except ConnectionResetError:
                count = 0
            if not count:
                return None
            if unfilled:
                self._frames.filled(count)
            else:
                self._received.extend(self._frames.feed(self._buffer[:count]))
        return self._received[0]

    def send(self, message: wire.Message) -> None:
        if os.getpid() != self._owner:  # A handler forked, and its child has run on to here.
            os._exit(0)
        frame = frames.frame(message)
        with self._sending:
            self._socket.sendall(frame)
