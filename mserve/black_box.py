"""A small file, shared by a worker and the frontend, that can be read after the worker has died.

It holds the id of the batch that the worker started last, and then its stack dumps. Neither costs
the worker a message or needs its interpreter to be running.
"""

import faulthandler
import mmap
import os
import signal
import struct

DUMP_SIGNAL = signal.SIGUSR2

_BATCH_ID = struct.Struct("q")
_MAX_DUMP_BYTES = 1 << 16


class BlackBoxWriter:
    """The worker's end."""

    def __init__(self, fd: int) -> None:
        self.fd = fd
        self._shared = mmap.mmap(fd, _BATCH_ID.size)
        faulthandler.enable(fd)
        faulthandler.register(DUMP_SIGNAL, fd)

    def starting(self, batch_id: int) -> None:
        _BATCH_ID.pack_into(self._shared, 0, batch_id)


class BlackBox:
    """The frontend's end."""

    def __init__(self) -> None:
        self.fd = os.memfd_create("mserve-black-box")  # So a full disk cannot keep workers down.
        self._read_to = os.write(self.fd, _BATCH_ID.pack(0))

    @property
    def last_started(self) -> int:
        batch_id: int = _BATCH_ID.unpack(os.pread(self.fd, _BATCH_ID.size, 0))[0]
        return batch_id

    def new_dumps(self) -> str:
        """What has been dumped since the last call."""
        dumps = os.pread(self.fd, _MAX_DUMP_BYTES, self._read_to)
        self._read_to += len(dumps)
        return dumps.decode(errors="replace")

    def close(self) -> None:
        os.close(self.fd)
