"""The worker's end of its socket to the frontend."""

import socket
import threading
from collections import deque

from mserve import wire

_READ_BYTES = 1 << 20


class Channel:
    def __init__(self, sock: socket.socket) -> None:
        sock.setblocking(True)
        self._socket = sock
        self._buffer = memoryview(bytearray(_READ_BYTES))
        self._frames = wire.FrameReader[wire.ToWorker](wire.ToWorker)
        self._received: deque[wire.ToWorker] = deque()
        self._sending = threading.Lock()  # Handlers stream from their own threads.

    def receive(self) -> wire.ToWorker | None:
        """Wait for the next message. None means that the worker should exit."""
        while not self._received:
            count = self._socket.recv_into(self._buffer)
            if not count:
                return None
            self._received.extend(self._frames.feed(self._buffer[:count]))
        return self._received.popleft()

    def send(self, message: wire.FromWorker) -> None:
        frame = wire.frame(message)
        with self._sending:
            self._socket.sendall(frame)
