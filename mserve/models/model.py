"""One version of a model: joins its dispatcher to its pool of workers, and both to the clock."""

import asyncio
import enum
import logging
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

from mserve import wire
from mserve.config.settings import Settings
from mserve.errors import ServeError
from mserve.metrics.recorder import Recorder
from mserve.models.alarm import Alarm
from mserve.models.incidents import Incident, Incidents
from mserve.models.plan import Plan
from mserve.models.sources import Source
from mserve.scheduling.dispatcher import Dispatcher
from mserve.scheduling.job import Job
from mserve.supervision.pool import Pool
from mserve.supervision.supervisor import Supervisor
from mserve.supervision.worker import WorkerProcess
from mserve_handlers.diagnosis import Diagnosis

if TYPE_CHECKING:
    from mserve.models.tracing import Tracer

log = logging.getLogger(__name__)


class ModelState(enum.Enum):
    LOADING = enum.auto()
    READY = enum.auto()
    SLEEPING = enum.auto()  # It has no workers, but the next request brings them back.
    FAILED = enum.auto()
    STOPPED = enum.auto()  # It has been asked to have no workers.


class Switchboard(Protocol):
    """Carries calls between models."""

    def connect(self, caller: "Model", worker: WorkerProcess, message: wire.CallModel) -> None: ...

    def jobs_ended(self) -> None: ...

    def worker_lost(self, worker: WorkerProcess) -> None: ...


@dataclass(frozen=True)
class Host:
    """What the server provides to all of its models."""

    settings: Settings
    supervisor: Supervisor
    recorder: Recorder
    switchboard: Switchboard
    tracer: "Tracer | None"
    wake: Callable[["Model"], None]  # Calls `start_workers` as soon as memory allows.


class Model:
    def __init__(
        self, source: Source, plan: Plan, python: str, overrides: Mapping[str, Any], host: Host
    ) -> None:
        self.name, self.version = plan.load.name, plan.load.version
        self.source = source
        self.plan = plan
        self.settings = plan.resolved.settings
        self.overrides = dict(overrides)  # What was set through the API, which is saved.
        self.min_workers = self.max_workers = 0
        self.traffic_share = self.settings.traffic_share
        self.loaded_at_startup = False
        self.part_of: str | None = None  # The workflow that owns it.
        self.used_at = time.monotonic()
        self.incidents = Incidents(self.name)
        self.dispatcher = Dispatcher(
            self.name,
            self.settings,
            host.settings.job_queue_bytes,
            host.settings.ts_header_key_sequence_end,
        )
        self.pool = Pool(host.supervisor, python, plan.libraries, plan.load, self.settings, self)

        self._host = host
        self._heir: Model | None = None
        self._loop = asyncio.get_running_loop()
        self._alarm = Alarm(self._tick)
        self._idle = asyncio.Event()
        self._tick_is_due = self._is_closed = self._is_asleep = self._awaits_room = False
        self.pool_changed()

    @property
    def state(self) -> ModelState:
        if not self.min_workers:
            return ModelState.STOPPED
        if self.pool.ready:
            return ModelState.READY
        if self._is_asleep:
            return ModelState.SLEEPING
        return ModelState.FAILED if self.pool.gave_up else ModelState.LOADING

    @property
    def is_warm(self) -> bool:
        """It has shown that it can serve. Waking it, or replacing a worker, takes a moment."""
        if self.state is ModelState.LOADING:
            return self.pool.has_loaded and self.pool.load_failure is None
        return self.state in (ModelState.READY, ModelState.SLEEPING)

    @property
    def can_sleep(self) -> bool:
        return not self.settings.sequence_batching  # Its workers hold state.

    @property
    def last_failure(self) -> Incident | None:
        return self.incidents.last

    def submit(self, job: Job) -> None:
        """The one way in for every request. Raises if the job is not accepted."""
        if self.plan.check_input and not (
            job.kind is wire.Kind.DESCRIBE or self.dispatcher.refusal
        ):
            job.rows, job.batch_key = self.plan.check_input(job.request)
        if not self._tick_is_due:
            self._tick_soon()
        self.dispatcher.submit(job)
        if self._host.tracer:
            self._host.tracer.begin(job, self.name, self.version)

    def cancel(self, job: Job) -> None:
        if self._heir:
            self._heir.cancel(job)
        else:
            self.dispatcher.cancel(job)
            self._tick_soon()

    def hand_over(self, heir: "Model") -> None:
        """Give its waiting requests to the model that takes its place. It has had no worker."""
        self._heir = heir
        self.dispatcher.hand_over(heir.dispatcher)
        heir._tick_soon()

    # Its size.

    def start(self) -> None:
        """Scale as the settings say. Where they are silent, see docs/scaling.md."""
        least, most = self.settings.min_workers, self.settings.max_workers
        if least is None:
            least = max(1, len(self.pool.gpus) // self.settings.devices_per_worker)
            # A GPU model would run out of its device's memory, and ranks have their own cores.
            grows = not self.pool.gpus and self.settings.parallel_type == "none"
            most = most or (self._host.supervisor.cores if grows else least)
            least = min(least, most)
        self.scale(least, max(least, most or 0))

    def scale(self, min_workers: int, max_workers: int) -> None:
        self.min_workers, self.max_workers = min_workers, max_workers
        if min_workers and self.pool.target:
            self.pool.scale(max(min_workers, min(max_workers, self.pool.target)))
        elif min_workers:
            self._wake()
        self.pool_changed()

    def sleep(self, reason: str) -> None:
        if self.can_sleep and self.state is ModelState.READY:
            log.info("%s goes to sleep, because %s.", self.name, reason)
            self._is_asleep = True
            self.pool.scale(0)

    def start_workers(self) -> None:
        self._awaits_room, self.used_at = False, time.monotonic()
        self.pool.scale(0 if self._is_closed else self.min_workers)

    async def scaled(self, *, patiently: bool = False) -> Diagnosis | None:
        """Wait for the pool to reach its size, or return why a load failed.

        It ends at the first failure, or if `patiently` once the pool serves or has given up.
        """
        pool = self.pool

        def has_failed() -> bool:
            return bool(pool.load_failure and (pool.gave_up or pool.ready or not patiently))

        def is_at_size() -> bool:
            wanted = pool.target if self.min_workers else 0
            return not self._awaits_room and len(pool.ready) == len(pool.workers) == wanted

        await pool.until(lambda: has_failed() or is_at_size() or self._is_closed)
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
        self.used_at = time.monotonic()
        self._host.recorder.worker_loaded(self.name, worker.name, worker.load_s)
        self.dispatcher.add_worker(worker)

    def worker_answered(self, worker: WorkerProcess, result: wire.Parts | wire.Done) -> None:
        if type(result) is wire.Done:
            self._host.recorder.batch_ended(self.name, result.seconds, result.samples)
            failed = self.dispatcher.on_done(worker, result, time.monotonic())
            if result.failure:
                self.incidents.handler_raised(result, result.failure, failed)
            if not self._tick_is_due:
                self._tick_soon()
        elif type(result) is wire.Parts:
            self.dispatcher.on_parts(worker, result, time.monotonic())
            self._tick_soon()

    def worker_called(self, worker: WorkerProcess, call: wire.CallModel) -> None:
        self._host.switchboard.connect(self, worker, call)

    def worker_retiring(self, worker: WorkerProcess) -> None:
        self.dispatcher.retire_worker(worker)

    def worker_lost(self, worker: WorkerProcess, cause: Diagnosis) -> None:
        self._host.switchboard.worker_lost(worker)
        self.incidents.report(f"{worker.name} is lost", cause)
        self.dispatcher.tallies.restarts += 1
        error = ServeError(
            f"Worker died. {cause.summary} Details are in the log and in the model's description.",
            507 if worker.was_killed_outright else 500,
        )
        self.dispatcher.on_lost(worker, worker.last_started_batch, error)
        self._tick_soon()

    def pool_changed(self) -> None:
        failure, dispatcher = self.pool.load_failure, self.dispatcher
        if failure:
            self.incidents.note(failure)
        no_worker = f'Model "{self.name}" has no worker to serve inference request.'
        if self._is_closed:
            dispatcher.refusal = dispatcher.closing
        elif failure and self.pool.gave_up and not self.pool.ready:
            dispatcher.refusal = f"{no_worker} It failed to load: {failure.summary}"
            dispatcher.fail_all(dispatcher.refusal)
        elif not self.min_workers:
            dispatcher.refusal = f"{no_worker} Add some with PUT /models/{self.name}?min_worker=1."
            if not self.pool.target:  # It was asleep, and now will not wake for these.
                dispatcher.fail_all(dispatcher.refusal)
        else:
            dispatcher.refusal = None
        self._tick_soon()

    def _wake(self) -> None:
        if not (self._awaits_room or self._is_closed):
            self._is_asleep, self._awaits_room = False, True
            self._host.wake(self)

    def _tick_soon(self) -> None:
        if not self._tick_is_due:
            self._tick_is_due = True
            self._loop.call_soon(self._tick)

    def _tick(self) -> None:
        self._tick_is_due = False
        dispatcher, now = self.dispatcher, time.monotonic()
        dispatcher.tick(now)
        self._alarm.ring_by(dispatcher.wake_at)
        if dispatcher.ended_jobs:
            self._account_for(dispatcher.take_ended_jobs(), now)
        if dispatcher.open_jobs:
            if self._is_asleep and dispatcher.waiting:
                self._wake()
            return
        self._idle.set()
        if not self.min_workers and self.pool.target:  # Only now: those requests were accepted.
            self.pool.scale(0)

    def _account_for(self, jobs: list[Job], now: float) -> None:
        self.used_at = now
        self._host.switchboard.jobs_ended()
        self._host.recorder.requests_ended(self.name, self.dispatcher.tallies, jobs, now)
        if self._host.tracer:
            self._host.tracer.end(jobs, now)
