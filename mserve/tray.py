"""Memory that the frontend shares with one worker, in which large bodies are handed over.

A socket allocates and clears pages for every byte that it carries. In a virtual machine that gives
free pages back to its host, that was half of the frontend's time (benchmark: `echo-1mb`).
"""

import mmap
import os
from collections import deque
from typing import NamedTuple

# Room for a body of the default largest size. It takes memory only once it has been used.
TRAY_BYTES = 8 << 20


class _Place(NamedTuple):
    batch_id: int
    start: int
    end: int


class Tray:
    """The frontend fills it as a ring, and the worker copies each body out as its batch arrives."""

    def __init__(self, fd: int) -> None:
        os.ftruncate(fd, TRAY_BYTES)
        self._memory = memoryview(mmap.mmap(fd, TRAY_BYTES))
        self._held: deque[_Place] = deque()

    def put(self, batch_id: int, body: bytes | bytearray) -> int | None:
        """Returns where the body starts, or None if there is no room."""
        if (start := self._room_for(len(body))) is not None:
            self._held.append(_Place(batch_id, start, start + len(body)))
            self._memory[start : start + len(body)] = body
        return start

    def get(self, start: int, size: int) -> bytearray:
        return bytearray(self._memory[start : start + size])

    def release(self, batch_id: int) -> None:
        """The worker has answered this batch, so it has read all that were sent up to it."""
        while self._held and self._held[0].batch_id <= batch_id:
            self._held.popleft()

    def close(self) -> None:
        self._memory = memoryview(b"")
        self._held.clear()

    def _room_for(self, size: int) -> int | None:
        capacity = len(self._memory)
        if not self._held:
            return 0 if size <= capacity else None
        oldest, newest = self._held[0].start, self._held[-1].end
        if newest <= oldest:  # It has wrapped around.
            return newest if newest + size <= oldest else None
        if newest + size <= capacity:
            return newest
        return 0 if size <= oldest else None
