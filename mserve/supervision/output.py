"""Copies what a child process prints into the model log."""

import asyncio
import logging
import os

log = logging.getLogger("mserve.model_output")

_READ_BYTES = 1 << 16
_TAIL_BYTES = 2000


class OutputPipe:
    """Is always read, so that no child ever blocks on printing."""

    def __init__(self, label: str) -> None:
        self._label = label
        self._read_fd, self.write_fd = os.pipe()
        self._unfinished_line = b""
        self._tail = b""
        os.set_blocking(self._read_fd, False)
        asyncio.get_running_loop().add_reader(self._read_fd, self._read)

    @property
    def tail(self) -> str:
        """The last lines, which often explain a death that Python never saw coming."""
        self._read()
        return "\n".join(self._tail.decode(errors="replace").splitlines()[-5:])

    def close(self) -> None:
        self._read()
        self._log(self._unfinished_line)
        asyncio.get_running_loop().remove_reader(self._read_fd)
        os.close(self._read_fd)

    def _read(self) -> None:
        try:
            data = os.read(self._read_fd, _READ_BYTES)
        except BlockingIOError:
            return
        if not data:
            asyncio.get_running_loop().remove_reader(self._read_fd)
        self._tail = (self._tail + data)[-_TAIL_BYTES:]
        lines, _, self._unfinished_line = (self._unfinished_line + data).rpartition(b"\n")
        self._log(lines)
        if len(self._unfinished_line) >= _READ_BYTES:
            self._log(self._unfinished_line)
            self._unfinished_line = b""

    def _log(self, lines: bytes) -> None:
        if lines:  # One record for all of them, as a flood must not hold up the frontend.
            log.info("%s", lines.decode(errors="replace"), extra={"source": self._label})
