"""One version of a model: joins its dispatcher to its pool of workers, and both to the clock."""

import asyncio
import enum
import logging
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, Protocol

from mserve import wire
from mserve.config.settings import Settings
from mserve.errors import ServeError
from mserve.metrics.recorder import Recorder
from mserve.models.alarm import Alarm
from mserve.models.plan import Plan
from mserve.models.sources import Source
from mserve.scheduling.dispatcher import Dispatcher
from mserve.scheduling.job import Job
from mserve.supervision.pool import Pool
from mserve.supervision.supervisor import Supervisor
from mserve.supervision.worker import WorkerProcess
from mserve_handlers.diagnosis import Diagnosis

log = logging.getLogger(__name__)

_MEMORY_CHECK_S = 0.5


class ModelState(enum.Enum):
    LOADING = enum.auto()
    READY = enum.auto()
    FAILED = enum.auto()
    STOPPED = enum.auto()  # It has been asked to have no workers.


@dataclass(frozen=True)
class Incident:
    diagnosis: Diagnosis
    at: datetime = field(default_factory=lambda: datetime.now(UTC))


class Switchboard(Protocol):
    """Carries calls between models."""

    def connect(self, caller: "Model", worker: WorkerProcess, message: wire.CallModel) -> None: ...

    def job_withdrawn(self) -> None: ...

    def worker_lost(self, worker: WorkerProcess) -> None: ...


class Model:
    def __init__(
        self,
        source: Source,
        plan: Plan,
        python: str,
        overrides: Mapping[str, Any],
        server: Settings,
        supervisor: Supervisor,
        recorder: Recorder,
        switchboard: Switchboard,
    ) -> None:
        self.name, self.version = plan.load.name, plan.load.version
        self.source = source
        self.plan = plan
        self.settings = plan.resolved.settings
        self.overrides = dict(overrides)  # What was set through the API, which is saved.
        self.min_workers = self.max_workers = 0
        self.loaded_at_startup = False
        self.part_of: str | None = None  # The workflow that owns it.
        self.last_failure: Incident | None = None
        self.dispatcher = Dispatcher(
            self.name,
            self.settings,
            server.job_queue_bytes,
            server.ts_header_key_sequence_end,
            self._job_ended,
        )
        self.pool = Pool(supervisor, python, plan.libraries, plan.load, self.settings, self)

        self._recorder = recorder
        self._loop = asyncio.get_running_loop()
        self._switchboard = switchboard
        self._alarm = Alarm(self._tick)
        self._tick_is_due = False
        self._is_closed = False
        self._idle = asyncio.Event()
        self._memory_checked_at: dict[int, float] = {}
        self._has_split_a_batch = False
        self.pool_changed()

    @property
    def state(self) -> ModelState:
        if not self.min_workers:
            return ModelState.STOPPED
        if self.pool.ready:
            return ModelState.READY
        return ModelState.FAILED if self.pool.gave_up else ModelState.LOADING

    @property
    def is_cold(self) -> bool:
        """False during the moment that it takes to replace a worker, when requests just queue."""
        return not self.pool.has_loaded or self.pool.load_failure is not None

    def submit(self, job: Job) -> None:
        """The one way in for every request. Raises if the job is not accepted."""
        if self.plan.check_input and job.kind is not wire.Kind.DESCRIBE:
            job.rows, job.batch_key = self.plan.check_input(job.request)
        if not self._tick_is_due:
            self._tick_soon()
        self.dispatcher.submit(job)

    def cancel(self, job: Job) -> None:
        self.dispatcher.cancel(job)
        self._tick_soon()

    def start(self, workers_if_unset: int | None = None) -> None:
        """Scale as the settings say. Failing all else, that is one worker, or one for each GPU."""
        counts = (
            self.settings.min_workers,
            workers_if_unset,
            max(1, len(self.pool.gpus) // self.settings.devices_per_worker),
        )
        workers = next(count for count in counts if count is not None)
        self.scale(workers, max(workers, self.settings.max_workers or 0))

    def scale(self, min_workers: int, max_workers: int) -> None:
        self.min_workers, self.max_workers = min_workers, max_workers
        if min_workers and not self._is_closed:
            self.pool.scale(min_workers)
        self.pool_changed()

    async def scaled(self) -> Diagnosis | None:
        """Wait for the pool to reach its size. Returns the cause of the first load that fails."""
        pool = self.pool
        await pool.until(
            lambda: pool.load_failure or len(pool.ready) == len(pool.workers) == self._wanted
        )
        return pool.load_failure

    async def drain(self, reason: str, grace_s: float) -> None:
        """Refuse new requests with `reason`, and see the accepted ones to their end."""
        self.dispatcher.closing = reason
        self._tick_soon()
        try:
            async with asyncio.timeout(grace_s):
                while self.dispatcher.open_jobs:
                    self._idle.clear()
                    await self._idle.wait()
        except TimeoutError:
            overdue = f" This request did not finish within the {grace_s:g} s allowed."
            self.dispatcher.fail_all(reason + (overdue if grace_s else ""))

    async def close(self, reason: str, grace_s: float) -> None:
        await self.drain(reason, grace_s)
        self._is_closed = True
        self.dispatcher.forget_workers()
        self._alarm.cancel()
        await self.pool.close()
        await self.source.close()

    # What the pool reports.

    def worker_ready(self, worker: WorkerProcess) -> None:
        log.debug("%s is ready, with pid %s", worker.name, worker.pid)
        self._recorder.worker_loaded(self.name, worker.name, worker.load_s)
        self.dispatcher.add_worker(worker)

    def worker_answered(self, worker: WorkerProcess, result: wire.Parts | wire.Done) -> None:
        now = time.monotonic()
        if isinstance(result, wire.Parts):
            self.dispatcher.on_parts(worker, result, now)
            return
        self._recorder.batch_ended(self.name, result.seconds, result.samples)
        self.dispatcher.tallies.handler_s.observe(result.seconds)
        self._recycle_if_due(worker, len(result.replies), now)
        failed = self.dispatcher.on_done(worker, result, now)
        if result.failure:
            self._handler_raised(result, result.failure, failed)
        self._tick_soon()

    def worker_called(self, worker: WorkerProcess, call: wire.CallModel) -> None:
        self._switchboard.connect(self, worker, call)

    def worker_retiring(self, worker: WorkerProcess) -> None:
        self.dispatcher.retire_worker(worker)

    def worker_lost(self, worker: WorkerProcess, cause: Diagnosis) -> None:
        self._switchboard.worker_lost(worker)
        self.dispatcher.tallies.restarts += 1
        self.last_failure = Incident(cause)
        log.error("%s is lost. %s", worker.name, cause, extra={"details": cause.traceback})
        error = ServeError(
            f"Worker died. {cause.summary} Details are in the log and in the model's description.",
            507 if worker.was_killed_outright else 500,
        )
        self.dispatcher.on_lost(worker, worker.last_started_batch, error)

    def pool_changed(self) -> None:
        failure, dispatcher = self.pool.load_failure, self.dispatcher
        if failure and not (self.last_failure and self.last_failure.diagnosis is failure):
            self.last_failure = Incident(failure)
        no_worker = f'Model "{self.name}" has no worker to serve inference request.'
        if failure and self.pool.gave_up and not self.pool.ready:
            dispatcher.refusal = f"{no_worker} It failed to load: {failure.summary}"
            dispatcher.fail_all(dispatcher.refusal)
        elif not self.min_workers:
            dispatcher.refusal = f"{no_worker} Add some with PUT /models/{self.name}?min_worker=1."
        else:
            dispatcher.refusal = None
        if self._is_closed:
            dispatcher.refusal = dispatcher.closing
        self._tick_soon()

    @property
    def _wanted(self) -> int:
        return 0 if self._is_closed else self.min_workers

    def _job_ended(self, job: Job) -> None:
        if job.withdrawn:
            self._switchboard.job_withdrawn()
        if job.kind is not wire.Kind.DESCRIBE:
            latency_s = time.monotonic() - job.arrived_at
            queued_s = latency_s if job.queued_s is None else job.queued_s
            self.dispatcher.tallies.latency_s.observe(latency_s)
            self.dispatcher.tallies.queue_s.observe(queued_s)
            version = job.asked_version or "default"
            self._recorder.request_ended(self.name, version, latency_s, queued_s)

    def _handler_raised(self, done: wire.Done, cause: Diagnosis, failed: list[Job]) -> None:
        is_fault = any(reply.status >= 500 for reply in done.replies)
        if failed and is_fault:
            self.last_failure = Incident(cause)
            requests = ", ".join(job.request.id for job in failed)
            details = {"details": cause.traceback}
            log.error("%s failed on request %s. %s", self.name, requests, cause, extra=details)
        elif is_fault and len(done.suspects) > 1 and not self._has_split_a_batch:
            # Said once. A handler that fails only on batches would otherwise just seem slow.
            self._has_split_a_batch = True
            log.warning(
                "%s failed on a batch of %d, which is being split. %s",
                *(self.name, len(done.suspects), cause),
            )

    def _recycle_if_due(self, worker: WorkerProcess, served: int, now: float) -> None:
        worker.requests_served += served
        if 0 < self.settings.max_requests_per_worker <= worker.requests_served:
            self.pool.recycle(worker, "it has reached maxRequestsPerWorker")
        limit_mb = self.settings.max_worker_memory_mb
        if limit_mb and now - self._memory_checked_at.get(worker.number, 0) > _MEMORY_CHECK_S:
            self._memory_checked_at[worker.number] = now
            if (used_mb := worker.memory_bytes >> 20) > limit_mb:
                self.pool.recycle(worker, f"it holds {used_mb} MB, over maxWorkerMemoryMB")

    def _tick_soon(self) -> None:
        if not self._tick_is_due:
            self._tick_is_due = True
            self._loop.call_soon(self._tick)

    def _tick(self) -> None:
        self._tick_is_due = False
        dispatcher = self.dispatcher
        dispatcher.tick(time.monotonic())
        self._alarm.ring_by(dispatcher.wake_at)
        if not dispatcher.open_jobs:
            self._idle.set()
            # Not before the queue is empty: those requests were accepted.
            if not self.min_workers and self.pool.target:
                self.pool.scale(0)
