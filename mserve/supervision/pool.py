"""One model's workers. Whatever happens, `_reconcile` brings their number back to the target."""

import asyncio
import contextlib
import functools
import logging
import time
from collections.abc import Callable
from pathlib import Path
from typing import Protocol

from mserve import wire
from mserve.config.model_settings import ModelSettings
from mserve.supervision import layout, placement, restart
from mserve.supervision.supervisor import Supervisor
from mserve.supervision.template import Runtime
from mserve.supervision.worker import WorkerProcess, WorkerState
from mserve_archiver.scan import Libraries
from mserve_handlers.diagnosis import Diagnosis, Recurrence

log = logging.getLogger(__name__)

# A worker that dies this soon, before any request, is not being killed by its callers.
_STILLBORN_S = 1.0
_MEMORY_CHECK_S = 0.5
_COMPUTING_LIBRARIES = frozenset({"numpy", "torch", "onnxruntime"})


class PoolOwner(Protocol):
    def worker_ready(self, worker: WorkerProcess) -> None: ...

    def worker_answered(self, worker: WorkerProcess, result: wire.Parts | wire.Done) -> None: ...

    def worker_called(self, worker: WorkerProcess, call: wire.CallModel) -> None: ...

    def worker_retiring(self, worker: WorkerProcess) -> None:
        """Dismiss it once its work is done."""

    def worker_lost(self, worker: WorkerProcess, cause: Diagnosis) -> None: ...

    def pool_changed(self) -> None: ...


class Pool:
    def __init__(
        self,
        supervisor: Supervisor,
        python: str,
        libraries: Libraries,
        load: wire.Load,
        settings: ModelSettings,
        owner: PoolOwner,
    ) -> None:
        self.gpus = placement.allowed_gpus(settings, len(supervisor.gpus))
        self.target = 0
        self.workers: dict[WorkerProcess, asyncio.Task[None]] = {}
        self.load_failure: Diagnosis | None = None  # Of the latest attempt.
        self.gave_up = False

        self._supervisor = supervisor
        # A parallel worker chooses its devices, and so must import torch for itself.
        self._libraries = libraries if settings.parallel_type == "none" else Libraries()
        self._runtime = Runtime.of(python, self._libraries.certain)
        self._load = load
        self._settings = settings
        self._owner = owner
        self._changed = asyncio.Event()
        self._backoff: asyncio.TimerHandle | None = None
        self._failures_in_a_row = 0
        self._failing_since = 0.0
        self._stillborn_in_a_row = 0
        self.has_loaded = False
        self._computes = bool(libraries.certain)
        supervisor.retain(self._runtime, self)

    @property
    def ready(self) -> list[WorkerProcess]:
        return [worker for worker in self.workers if worker.state is WorkerState.READY]

    @functools.cached_property
    def weights_bytes(self) -> int:
        return layout.weights_bytes(Path(self._load.model_dir))

    def scale(self, target: int) -> None:
        """Also gives a pool that has given up another chance."""
        self.target = target
        self._claim_cores()
        self._forget_failures()
        self._reconcile()

    async def until(self, condition: Callable[[], object]) -> None:
        while not condition():
            await self._changed.wait()

    async def close(self) -> None:
        """Nobody waits for an answer any more, so a worker that is still busy is killed."""
        self.scale(0)
        for worker in self.workers:
            worker.dismiss()
        await self.until(lambda: not self.workers)
        self._supervisor.release(self)

    def _reconcile(self) -> None:
        staying = [w for w in self.workers if w.state is not WorkerState.UNLOADING]
        current = [worker for worker in staying if not worker.outdated]
        while len(current) < self.target and not (self.gave_up or self._backoff):
            current += self._spawn()
        # Those that serve are kept before those that load, and the old before the new.
        current.sort(key=lambda worker: worker.state is WorkerState.LOADING)
        for worker in current[self.target :]:
            self._retire(worker)
        for worker in staying:
            if worker.outdated and len(self.ready) > self.target:
                self._retire(worker)
        self._changed.set()
        self._changed.clear()
        self._owner.pool_changed()

    def _spawn(self) -> list[WorkerProcess]:
        supervisor = self._supervisor
        count = self._settings.devices_per_worker
        gpu_bytes = self.weights_bytes // count if self.gpus else 0
        devices = supervisor.devices(self.gpus, own=self.workers)
        gpu_ids = placement.place(devices, count, gpu_bytes)
        threads = supervisor.threads_per_worker
        load = layout.laid_out(self._load, self._settings, gpu_ids, supervisor.gpus.names, threads)
        recycles = self._settings.max_requests_per_worker or self._settings.max_worker_memory_mb
        on_result = self._answered if recycles else self._owner.worker_answered
        try:
            number = supervisor.free_number()
            worker = WorkerProcess(number, load, on_result, self._owner.worker_called)
        except OSError as error:
            self._load_failed(_cannot_start(error))
            return []
        worker.gpu_ids, worker.gpu_bytes_expected = gpu_ids, gpu_bytes
        supervisor.workers.append(worker)
        self.workers[worker] = asyncio.create_task(self._live(worker))
        return [worker]

    def _answered(self, worker: WorkerProcess, result: wire.Parts | wire.Done) -> None:
        """Stands before the owner only where workers are recycled."""
        settings, now = self._settings, time.monotonic()
        worker.requests_served += len(result.replies) if isinstance(result, wire.Done) else 0
        if 0 < settings.max_requests_per_worker <= worker.requests_served:
            self._recycle(worker, "it has reached maxRequestsPerWorker")
        if settings.max_worker_memory_mb and now - worker.measured_at > _MEMORY_CHECK_S:
            worker.measured_at = now
            if (used_mb := worker.memory_bytes >> 20) > settings.max_worker_memory_mb:
                self._recycle(worker, f"it holds {used_mb} MB, over maxWorkerMemoryMB")
        self._owner.worker_answered(worker, result)

    def _recycle(self, worker: WorkerProcess, reason: str) -> None:
        if worker.state is WorkerState.READY and not worker.outdated:
            log.info("Replacing %s: %s", worker.name, reason)
            worker.outdated = True
            self._reconcile()

    def _retire(self, worker: WorkerProcess) -> None:
        was_ready = worker.state is WorkerState.READY
        worker.state = WorkerState.UNLOADING
        if was_ready:
            self._owner.worker_retiring(worker)
        else:
            worker.dismiss()

    async def _live(self, worker: WorkerProcess) -> None:
        try:
            runtime, template = self._runtime, None
            try:
                template = self._supervisor.template(runtime)
                failure = await worker.load(template, self._settings.startup_timeout_s)
            except OSError as error:
                failure = _cannot_start(error)
            if template and template.died_importing and runtime.libraries:
                self._do_without_preloading()
                return
            if worker.dismissed:
                return
            if failure:
                self._load_failed(failure)
            else:
                await self._serve(worker)
        finally:
            worker.state = WorkerState.UNLOADING
            await worker.close()
            del self.workers[worker]
            self._supervisor.workers.remove(worker)
            self._reconcile()

    async def _serve(self, worker: WorkerProcess) -> None:
        ready_at = time.monotonic()
        worker.state = WorkerState.READY
        self.has_loaded = True
        self._computes = not worker.imported.isdisjoint(_COMPUTING_LIBRARIES)
        self._claim_cores()
        self._prepare_template_like(worker)
        if not self.gave_up:
            self._forget_failures()
        self._owner.worker_ready(worker)
        self._reconcile()
        cause = await worker.wait()
        if cause is None:
            return
        self._forget_failures()  # Even after giving up on more workers, try to replace this one.
        stillborn = not worker.last_started_batch and time.monotonic() - ready_at < _STILLBORN_S
        self._stillborn_in_a_row = self._stillborn_in_a_row + 1 if stillborn else 0
        if self._stillborn_in_a_row > 1:
            self._back_off(restart.restart_delay_s(self._stillborn_in_a_row))
        self._owner.worker_lost(worker, cause)

    def _claim_cores(self) -> None:
        # Workers with no numerical library have no threads to give up, and take none from others.
        self._supervisor.share_cores(self, self.target if self._computes else 0)

    def _do_without_preloading(self) -> None:
        """A worker can say which line of which library fails or crashes. A template cannot."""
        self._libraries, self._runtime = Libraries(), Runtime(self._runtime.python, ())
        self._supervisor.retain(self._runtime, self)

    def _prepare_template_like(self, worker: WorkerProcess) -> None:
        """If it imported libraries from inside a function, spare its successors the wait."""
        used = worker.imported.intersection(self._libraries.possible)
        self._runtime = Runtime.of(self._runtime.python, {*self._runtime.libraries, *used})
        self._supervisor.retain(self._runtime, self)
        with contextlib.suppress(OSError):  # The next load tries again, and reports it.
            self._supervisor.template(self._runtime)

    def _load_failed(self, failure: Diagnosis) -> None:
        if self._backoff or self.gave_up:  # A sibling has just failed, in the same attempt.
            return
        now = time.monotonic()
        self._failures_in_a_row += 1
        if self._failures_in_a_row == 1:
            self._failing_since = now
        self.gave_up = restart.should_give_up(
            failure.recurrence,
            self._failures_in_a_row,
            now - self._failing_since,
            self._settings.max_retry_timeout_s,
            self.has_loaded,
        )
        if self.load_failure is None or self.load_failure.summary != failure.summary:
            details = {"details": failure.traceback}
            log.error("%s failed to load. %s", self._load.name, failure, extra=details)
        self.load_failure = failure
        if self.gave_up:
            log.error("%s will not be tried again until it is scaled.", self._load.name)
        else:
            delay_s = restart.restart_delay_s(self._failures_in_a_row)
            log.warning("Trying to load %s again in %g s.", self._load.name, delay_s)
            self._back_off(delay_s)

    def _back_off(self, delay_s: float) -> None:
        def resume() -> None:
            self._backoff = None
            self._reconcile()

        self._backoff = asyncio.get_running_loop().call_later(delay_s, resume)

    def _forget_failures(self) -> None:
        if self._backoff:
            self._backoff.cancel()
        self._backoff = self.load_failure = None
        self._failures_in_a_row = 0
        self.gave_up = False


def _cannot_start(error: OSError) -> Diagnosis:
    return Diagnosis(
        f"A worker process could not be started: {error}",
        remedy="Check the limits on open files, processes and memory.",
        recurrence=Recurrence.PASSING,
    )
