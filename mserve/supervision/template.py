"""The frontend's handle on a template process (see `mserve.worker.template`)."""

import asyncio
import contextlib
import os
import signal
import socket
import subprocess
from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from mserve import frames, wire
from mserve.supervision.output import OutputPipe

_EXIT_GRACE_S = 1.0


@dataclass(frozen=True)
class Runtime:
    """What a model's workers need. Models that need the same share a template."""

    python: str
    libraries: tuple[str, ...]

    @classmethod
    def of(cls, python: str, libraries: Iterable[str]) -> "Runtime":
        names = set(libraries)
        implied = {"numpy"} if len(names) > 1 else set()  # Each of the others imports it.
        return cls(python, tuple(sorted(names - implied)))


class Child:
    """A process that a template has been asked to fork."""

    def __init__(self) -> None:
        self.pid: int | None = None
        # None if the template itself has ended, which takes its workers with it.
        self.exit_code: asyncio.Future[int | None] = asyncio.get_running_loop().create_future()
        self._doomed = False

    def forked(self, pid: int) -> None:
        self.pid = pid
        if self._doomed:
            self.kill()

    def signal(self, number: int) -> None:
        if self.pid and not self.exit_code.done():
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def kill(self) -> None:
        self._doomed = True
        if self.pid and not self.exit_code.done():
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self.pid, signal.SIGKILL)


class Template:
    def __init__(self, runtime: Runtime, environment: Mapping[str, str]) -> None:
        self.alive = True
        self._has_forked = False
        self._loop = asyncio.get_running_loop()
        self._frames = frames.FrameReader[wire.FromTemplate](wire.FromTemplate)
        self._requested: deque[Child] = deque()
        self._children: dict[int, Child] = {}
        self._socket, theirs = socket.socketpair()
        self._output = OutputPipe("template")
        # -P keeps the server's working folder off the path; -u sends prints out at once.
        command = [runtime.python, "-P", "-u", "-m", "mserve.worker.template", str(theirs.fileno())]
        with theirs, open(self._output.write_fd, "wb") as output:  # noqa: PTH123
            self._process = subprocess.Popen(
                [*command, *runtime.libraries],
                env=environment,
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,  # Out of reach of a Ctrl-C.
            )
        self._socket.setblocking(False)
        self._loop.add_reader(self._socket.fileno(), self._read)

    @property
    def died_importing(self) -> bool:
        return not (self.alive or self._has_forked)

    def fork(self, fds: Sequence[int]) -> Child:
        socket.send_fds(self._socket, [b"w"], fds)
        self._requested.append(child := Child())
        return child

    async def close(self) -> None:
        self._disconnect()
        if self._requested:  # It is still importing, and would not notice.
            self._process.kill()
        try:
            await asyncio.to_thread(self._process.wait, _EXIT_GRACE_S)
        except subprocess.TimeoutExpired:
            self._process.kill()
            await asyncio.to_thread(self._process.wait)
        self._output.close()

    def _read(self) -> None:
        try:
            data = self._socket.recv(1 << 16)
        except BlockingIOError:
            return
        except ConnectionError:
            data = b""
        if not data:
            self._disconnect()
        for message in self._frames.feed(data):
            if isinstance(message, wire.Forked):
                child = self._children[message.pid] = self._requested.popleft()
                child.forked(message.pid)
                self._has_forked = True
            elif isinstance(message, wire.NotForked):
                error = OSError(message.errno, os.strerror(message.errno))
                self._requested.popleft().exit_code.set_exception(error)
            else:
                self._children.pop(message.pid).exit_code.set_result(message.code)

    def _disconnect(self) -> None:
        if not self.alive:
            return
        self.alive = False
        self._loop.remove_reader(self._socket.fileno())
        self._socket.close()
        for child in (*self._requested, *self._children.values()):
            child.kill()
            child.exit_code.set_result(None)
