"""The frontend's handle on one worker process."""

import asyncio
import contextlib
import enum
import logging
import os
import time
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import psutil

from mserve import wire
from mserve.black_box import DUMP_SIGNAL, BlackBox
from mserve.gpus import Gpus
from mserve.supervision import autopsy
from mserve.supervision.link import Link
from mserve.supervision.output import OutputPipe
from mserve.supervision.processes import total
from mserve.supervision.template import Child, Template
from mserve.tray import Tray
from mserve_handlers.diagnosis import Diagnosis

log = logging.getLogger(__name__)

_FIRST_PROGRESS_S = 5.0
_LATER_PROGRESS_S = 15.0
_EXIT_GRACE_S = 3.0
_DUMP_WAIT_S = 0.05
_DUMP_WAITS = 20


class WorkerState(enum.Enum):
    LOADING = enum.auto()
    READY = enum.auto()
    UNLOADING = enum.auto()


class WorkerProcess:
    """Its owner calls `load`, then `wait`, and always `close`."""

    def __init__(
        self,
        number: int,
        load: wire.Load,
        on_result: Callable[["WorkerProcess", wire.Parts | wire.Done], None],
        on_call: Callable[["WorkerProcess", wire.CallModel], None],
    ) -> None:
        self.number = number
        self.name = f"W-{number}-{load.name}_{load.version}"
        self.gpu_ids: Sequence[int] = ()
        self.gpu_bytes_expected = 0
        self.state = WorkerState.LOADING
        self.started_at = datetime.now(UTC)
        self.load_s = 0.0
        self.loading_at = ""  # Where a slow load was last seen.
        self.imported: frozenset[str] = frozenset()
        self.requests_served = 0
        self.measured_at = 0.0
        self.outdated = False  # It serves on until its replacement is ready.
        self.dismissed = False

        self._load = load
        self._model_dir = Path(load.model_dir)
        self._on_result = on_result
        self._loop = asyncio.get_running_loop()
        self._ready: asyncio.Future[None] = self._loop.create_future()
        self._must_end: asyncio.Future[None] = self._loop.create_future()
        self._last_words: Diagnosis | None = None
        self._child = Child()
        with contextlib.ExitStack() as resources:
            self._tray_fd = os.memfd_create("mserve-tray")
            resources.callback(os.close, self._tray_fd)
            self._tray = resources.enter_context(contextlib.closing(Tray(self._tray_fd)))
            self._link = Link(wire.FromWorker, self._on_message, self._tray)
            resources.callback(self._link.close)
            self._calls = Link[wire.CallModel](wire.CallModel, lambda call: on_call(self, call))
            resources.callback(self._calls.close)
            self._black_box = resources.enter_context(contextlib.closing(BlackBox()))
            self._output = resources.enter_context(contextlib.closing(OutputPipe(self.name)))
            self._resources = resources.pop_all()
        self.send, self.flush = self._link.send, self._link.flush
        self.answer_call = self._calls.send
        self.send(load)

    @property
    def pid(self) -> int | None:
        return self._child.pid

    @property
    def last_started_batch(self) -> int:
        return self._black_box.last_started

    @property
    def memory_bytes(self) -> int:
        """Resident memory, which counts the libraries that it shares with its template."""
        return int(total(self.processes(), lambda process: process.memory_info().rss))

    @property
    def device(self) -> str:
        return ",".join(f"cuda:{gpu_id}" for gpu_id in self.gpu_ids) or "cpu"

    def gpu_memory_bytes(self, gpus: Gpus) -> int:
        pids = {process.pid for process in self.processes()} if self.gpu_ids else set()
        return sum(gpus.memory_of(pids, gpu_id) for gpu_id in self.gpu_ids)

    def processes(self) -> list[psutil.Process]:
        """The worker and, if it is parallel, its ranks."""
        with contextlib.suppress(psutil.Error):
            if self.pid:
                process = psutil.Process(self.pid)
                return [process, *(process.children(recursive=True) if self._load.ranks else ())]
        return []

    async def load(self, template: Template, timeout_s: float) -> Diagnosis | None:
        """Fork the process and wait until it can serve. Returns the reason if it cannot."""
        began = time.monotonic()
        try:
            sockets = (self._link.far_end.fileno(), self._calls.far_end.fileno())
            shared = (self._black_box.fd, self._tray_fd)
            self._child = template.fork((*sockets, self._output.write_fd, *shared))
        finally:
            self._link.far_end.close()
            self._calls.far_end.close()
            os.close(self._output.write_fd)
        await self._link.open()
        await self._calls.open()

        pause_s = _FIRST_PROGRESS_S
        while not await self._until(self._ready, min(pause_s, timeout_s - self.load_s)):
            self.load_s = time.monotonic() - began
            stacks = await self._dump_stacks()
            self.loading_at = autopsy.location(stacks, self._model_dir) or "the import of libraries"
            if self.load_s >= timeout_s:
                return autopsy.hung_load(timeout_s, self.loading_at, stacks)
            log.info(
                "%s is still loading after %.0f s, now at %s",
                *(self._load.name, self.load_s, self.loading_at),
            )
            pause_s = _LATER_PROGRESS_S
        self.load_s = time.monotonic() - began
        return None if self._ready.done() or self.dismissed else await self._examine()

    async def wait(self) -> Diagnosis | None:
        """Wait until the worker is gone. Returns the reason, unless it was dismissed."""
        await self._until(self._must_end)
        if self.dismissed:
            self._link.hang_up()  # An idle worker exits at once, after its `atexit` functions.
            await asyncio.wait([self._child.exit_code], timeout=_EXIT_GRACE_S)
            return None
        if self._must_end.done():
            stacks = await self._dump_stacks()
            timeout_s = self._load.response_timeout_s
            self._last_words = autopsy.hung_request(timeout_s, stacks, self._model_dir)
        return await self._examine()

    async def close(self) -> None:
        self._child.kill()
        self._resources.close()
        if self.pid:  # Its memory must be free before a replacement asks for the same.
            await asyncio.wait([self._child.exit_code], timeout=_EXIT_GRACE_S)

    @property
    def was_killed_outright(self) -> bool:
        """By a SIGKILL that was not ours, which is how the kernel answers a lack of memory."""
        exit_code = self._child.exit_code
        return exit_code.done() and exit_code.result() == -9 and self._last_words is None

    def abort(self) -> None:
        if not self._must_end.done():
            self._must_end.set_result(None)

    def dismiss(self) -> None:
        self.dismissed = True
        self.abort()

    async def _until(self, event: asyncio.Future[None], timeout_s: float | None = None) -> bool:
        """Wait for an event, or for the worker's end. False means that time ran out."""
        endings: list[asyncio.Future[Any]] = [
            self._must_end,
            self._link.closed,
            self._child.exit_code,
        ]
        done, _ = await asyncio.wait(
            {event, *endings}, timeout=timeout_s, return_when="FIRST_COMPLETED"
        )
        return bool(done)

    async def _examine(self) -> Diagnosis:
        """See the process dead and everything that it sent delivered, then say what happened."""
        if self._last_words is None:  # Give a dying process the time to die its own death.
            await asyncio.wait([self._child.exit_code], timeout=1)
        self._child.kill()
        await asyncio.wait([self._child.exit_code], timeout=_EXIT_GRACE_S)
        self._link.expect_no_more()
        await asyncio.wait([self._link.closed], timeout=_EXIT_GRACE_S)
        return self._last_words or autopsy.death(
            self._child.exit_code.result() if self._child.exit_code.done() else -9,
            self._black_box.new_dumps(),
            self._output.tail,
            self._model_dir,
        )

    async def _dump_stacks(self) -> str:
        stacks = ""
        self._child.signal(DUMP_SIGNAL)
        for _ in range(_DUMP_WAITS if self.pid else 0):
            await asyncio.sleep(_DUMP_WAIT_S)
            more = self._black_box.new_dumps()
            if stacks and not more:
                break
            stacks += more
        return stacks

    def _on_message(self, message: wire.FromWorker) -> None:
        if type(message) is wire.Done or type(message) is wire.Parts:
            self._tray.release(message.batch_id)
            if not self.dismissed:
                self._on_result(self, message)
        elif type(message) is wire.Ready:
            self.imported = message.imported
            self._ready.set_result(None)
        elif type(message) is wire.Dying:
            self._last_words = message.diagnosis
