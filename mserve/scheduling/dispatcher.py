"""One model's traffic: admits requests, hands batches to workers, and ends each request once."""

import itertools
import math
from collections import OrderedDict, deque
from collections.abc import Callable, Iterator

from mserve.config.model_settings import ModelSettings
from mserve.errors import DeadlineExceeded, ServeError, Unavailable
from mserve.metrics.tallies import ModelTallies
from mserve.scheduling import retry
from mserve.scheduling.aggregator import Aggregator
from mserve.scheduling.job import Job, Outcome
from mserve.scheduling.queue import JobQueue
from mserve.scheduling.sequences import Sequences, lost_sequence
from mserve.scheduling.slot import Slot, Worker
from mserve.wire import Batch, Cancel, Done, Kind, Parts, Reply, Request

# An async worker times out its own requests. It is ended only if it fails to do even that.
_ASYNC_GRACE_S = 2.0


class Dispatcher:
    """Its owner reports what has happened, and calls `tick` no later than `wake_at`."""

    def __init__(
        self,
        name: str,
        settings: ModelSettings,
        max_queue_bytes: int,
        sequence_end_header: str,
        on_end: Callable[[Job], None],
    ) -> None:
        self.tallies = ModelTallies()
        self.refusal: str | None = None  # While set, new requests are turned away with it.
        self.open_jobs: OrderedDict[Job, None] = OrderedDict()

        self._name = name
        self._on_end = on_end
        self._settings = settings
        self._max_queue_bytes = max_queue_bytes
        self._sequence_end_header = sequence_end_header.lower()
        concurrent = settings.async_communication
        self._batch_size = 1 if concurrent else settings.batch_size
        self._concurrency = settings.max_concurrency if concurrent else 1
        self._silence_s = settings.response_timeout_s + concurrent * _ASYNC_GRACE_S
        self._deadline_s = settings.client_timeout_ms / 1000 or math.inf
        self._sends_ahead = not (concurrent or settings.continuous_batching)

        self._slots: dict[Worker, Slot] = {}
        self._queue = JobQueue()
        self._aggregator = self._new_aggregator()
        self._retries: deque[list[Job]] = deque()
        self._sequences = Sequences(settings) if settings.sequence_batching else None
        self._batch_ids = itertools.count(1)

    @property
    def waiting(self) -> int:
        """How many requests are not with a worker."""
        queues = {self._queue, *(slot.queue for slot in self._slots.values())}
        held = self._sequences.waiting if self._sequences else 0
        retries = sum(not job.ended for group in self._retries for job in group)
        return sum(len(queue.jobs) for queue in queues) + held + retries

    @property
    def wake_at(self) -> float:
        soonest = self._sequences.next_expiry if self._sequences else math.inf
        if self._deadline_s != math.inf and (oldest := next(self._jobs_with_a_deadline(), None)):
            soonest = min(soonest, oldest.arrived_at + self._deadline_s)
        for slot in self._slots.values():
            soonest = min(soonest, slot.aggregator.send_at, self._overdue_at(slot))
        return soonest

    # What callers do.

    def submit(self, job: Job, now: float) -> None:
        """Accept a job, or raise the reason why not."""
        self._admit(job)
        if self._sequences and job.sequence_id is not None:
            self._sequences.add(job.sequence_id, job, max(1, len(self._slots)), now)
        else:
            self._queue.add(job)
        self.open_jobs[job] = None
        self._aggregator.saw_callers(len(self.open_jobs))
        self._dispatch(now)

    def cancel(self, job: Job, now: float) -> None:
        """The caller has left. If the job has not started, it never will."""
        if not job.ended:
            self._withdraw(job)
            self._dispatch(now)

    def fail_all(self, message: str, now: float) -> None:
        for job in list(self.open_jobs):
            self._withdraw(job)
            job.on_outcome(Unavailable(message))
        self._dispatch(now)

    def tick(self, now: float) -> None:
        expired = itertools.takewhile(
            lambda job: job.arrived_at + self._deadline_s <= now, self._jobs_with_a_deadline()
        )
        for job in list(expired):
            self._withdraw(job)
            job.on_outcome(self._deadline_exceeded(job))
        for slot in self._slots.values():
            if self._overdue_at(slot) <= now:
                slot.overdue_batch = next(iter(slot.running))
                slot.worker.abort()
        if self._sequences:
            self._sequences.expire(now)
        self._dispatch(now)

    # What workers do.

    def add_worker(self, worker: Worker, now: float) -> None:
        if self._sequences:
            self._slots[worker] = Slot(worker, JobQueue(), self._new_aggregator())
        else:
            self._slots[worker] = Slot(worker, self._queue, self._aggregator)
        self._dispatch(now)

    def retire_worker(self, worker: Worker, now: float) -> None:
        """Give it nothing new, and dismiss it once it has finished what it has."""
        self._slots[worker].retiring = True
        self._dispatch(now)

    def on_parts(self, worker: Worker, parts: Parts, now: float) -> None:
        slot = self._slots[worker]
        # A handler's own thread may still be streaming after its batch has ended.
        if jobs := slot.running.get(parts.batch_id):
            for reply in parts.replies:
                if not jobs[reply.index].ended:
                    slot.active_at = now
                    self._answer(jobs[reply.index], reply)

    def on_done(self, worker: Worker, done: Done, now: float) -> list[Job]:
        """Deliver a batch's replies. Returns the jobs that failed because the handler raised."""
        slot = self._slots[worker]
        jobs = slot.running.pop(done.batch_id)
        slot.finished_batch(done.seconds, now)
        retried: set[Job] = set()
        failed: list[Job] = []
        if done.suspects:
            suspects = [jobs[index] for index in done.suspects]
            retried = self._retry(retry.after_exception(suspects))
            failed = [job for job in suspects if not (job in retried or job.ended)]
        for reply in done.replies:
            job = jobs[reply.index]
            if not (job.ended or job in retried):
                self._answer(job, reply)
                if not reply.final:
                    slot.kept.append(job)
        self._dispatch(now)
        return failed

    def on_lost(self, worker: Worker, last_started: int, error: ServeError, now: float) -> None:
        """A worker has ended. Its requests run again, or else fail with `error`."""
        slot = self._slots.pop(worker, None)
        if slot is None:
            return
        begun = [j for batch, jobs in slot.running.items() if batch <= last_started for j in jobs]
        unbegun = [jobs for batch, jobs in slot.running.items() if batch > last_started]
        if slot.overdue_batch is None:
            groups = retry.after_death(begun)
        elif slot.overdue_batch in slot.running:
            groups = retry.after_timeout(begun)
        else:  # The overdue batch finished at the last moment, and these are blameless.
            groups = retry.one_at_a_time(begun)

        untouched = [[job for job in jobs if retry.is_replayable(job)] for jobs in unbegun]
        self._retries.extendleft(reversed(untouched))
        spared = self._retry(groups).union(*untouched)
        for job in itertools.chain(*slot.running.values(), slot.kept):
            if not (job.ended or job in spared):
                self._end(job, error)
        for job in self._sequences.lose(slot) if self._sequences else ():
            self._end(job, lost_sequence(job.sequence_id))
        self._dispatch(now)

    # Admission.

    def _admit(self, job: Job) -> None:
        if self.refusal:
            raise Unavailable(self.refusal)
        queue = self._queue
        if self._settings.use_job_ticket and not any(map(self._is_free, self._slots.values())):
            raise Unavailable(
                f'Every worker of model "{self._name}" is busy, and useJobTicket forbids queueing.'
            )
        # A batch that a free worker is waiting to fill does not count as a backlog.
        if len(queue.jobs) >= self._settings.job_queue_size and not self._aggregator.is_waiting:
            raise self._queue_full(f"{len(queue.jobs)} requests", "job_queue_size")
        if queue.jobs and queue.size_bytes + job.size_bytes > self._max_queue_bytes:
            raise self._queue_full(f"{queue.size_bytes:,} bytes", "job_queue_bytes")

    def _queue_full(self, holding: str, setting: str) -> Unavailable:
        self.tallies.refused += 1
        return Unavailable(
            f'The queue of model "{self._name}" is full, with {holding}. '
            f"Try again shortly, add workers, or raise {setting}."
        )

    # Handing out work.

    def _dispatch(self, now: float) -> None:
        slots = self._slots.values()
        if self._sequences:
            self._sequences.release(slots, now)
        while any(self._feed(slot, now) for slot in sorted(slots, key=_batches_running)):
            pass
        for slot in list(slots):
            if slot.aggregator.is_waiting and not self._is_gathering(slot.queue):
                slot.aggregator.stop_waiting()
            if slot.retiring and not (slot.running or self._holds_sequences(slot)):
                del self._slots[slot.worker]
                slot.worker.dismiss()

    def _feed(self, slot: Slot, now: float) -> bool:
        """Send this worker one batch, if it should have one now."""
        if slot.isolated or slot.overdue_batch is not None:
            return False
        jobs = self._next_step(slot) or self._next_retry(slot) or self._next_batch(slot, now)
        if not jobs:
            return False
        for job in jobs:
            if job.queued_s is None:
                job.queued_s = now - job.arrived_at
                self.tallies.queue_s.observe(job.queued_s)
        self.tallies.batch_size.observe(len(jobs))
        if not slot.running:
            slot.active_at = now
        batch_id = next(self._batch_ids)
        slot.running[batch_id] = jobs
        slot.worker.send(Batch(batch_id, jobs[0].kind, [_to_send(job) for job in jobs]))
        return True

    def _next_step(self, slot: Slot) -> list[Job]:
        """Continuous batching: the unfinished requests, and newcomers for the free places."""
        if not slot.kept:
            return []
        jobs, slot.kept = [job for job in slot.kept if not job.ended], []
        if jobs and self._takes_new_work(slot) and not self._retries:
            jobs += slot.queue.take(self._batch_size - len(jobs), jobs[0].kind)
        return jobs

    def _next_retry(self, slot: Slot) -> list[Job]:
        while self._retries and not (slot.running or slot.retiring):
            if jobs := [job for job in self._retries.popleft() if not job.ended]:
                slot.isolated = True
                return jobs
        return []

    def _next_batch(self, slot: Slot, now: float) -> list[Job]:
        if self._retries or not self._takes_new_work(slot):
            return []
        # With sequences each worker has its own queue, and the shared one holds the rest.
        queue = self._queue if self._queue.jobs else slot.queue
        waiting = len(queue.jobs)
        if not waiting:
            return []
        kind = queue.next_kind
        if len(slot.running) >= self._concurrency:
            goes = self._sends_ahead and waiting >= self._batch_size and slot.has_room_ahead(now)
        elif kind is Kind.DESCRIBE or self.refusal or queue is not slot.queue:
            goes = True
        else:
            goes = slot.aggregator.should_send(waiting, now)
        return queue.take(1 if kind is Kind.DESCRIBE else self._batch_size, kind) if goes else []

    def _takes_new_work(self, slot: Slot) -> bool:
        return not slot.retiring or self._holds_sequences(slot)

    def _holds_sequences(self, slot: Slot) -> bool:
        # A model that is closing admits no more requests, so only the queued ones matter.
        if self._sequences is None or (self.refusal and not self.open_jobs):
            return False
        return self._sequences.count_on(slot) > 0

    def _is_free(self, slot: Slot) -> bool:
        return (
            len(slot.running) < self._concurrency
            and not slot.isolated
            and slot.overdue_batch is None
            and self._takes_new_work(slot)
        )

    def _is_gathering(self, queue: JobQueue) -> bool:
        if self._retries or not queue.jobs:
            return False
        return any(slot.queue is queue and self._is_free(slot) for slot in self._slots.values())

    def _new_aggregator(self) -> Aggregator:
        # A continuous batch is joined at its next step, so nobody need wait for company.
        delay_ms = 0 if self._settings.continuous_batching else self._settings.max_batch_delay_ms
        return Aggregator(self._batch_size, delay_ms / 1000)

    # Endings.

    def _answer(self, job: Job, reply: Reply) -> None:
        if self._sequences:
            for name, value in reply.headers.items():
                if name.lower() == self._sequence_end_header:
                    for sequence_id in value.split(";"):
                        self._sequences.close(sequence_id.strip())
        if reply.error is not None:
            self._end(job, ServeError(reply.error, reply.status))
        elif reply.final:
            self._end(job, reply)
        else:
            job.streamed = True
            job.on_outcome(reply)

    def _end(self, job: Job, outcome: Outcome) -> None:
        self._close(job)
        job.on_outcome(outcome)

    def _close(self, job: Job) -> None:
        job.ended = True
        del self.open_jobs[job]
        self._on_end(job)

    def _withdraw(self, job: Job) -> None:
        """End a job wherever it is, without an answer."""
        self._close(job)
        self._queue.discard(job)
        if self._sequences and job.sequence_id is not None:
            self._sequences.discard(job.sequence_id, job)
        if self._settings.async_communication:
            for slot in self._slots.values():
                for batch_id, jobs in slot.running.items():
                    if job in jobs:
                        slot.worker.send(Cancel(batch_id))

    def _retry(self, groups: list[list[Job]]) -> set[Job]:
        if not self._settings.replay_requests:
            return set()
        self._retries.extendleft(reversed(groups))
        retried = set(itertools.chain(*groups))
        self.tallies.retries += len(retried)
        return retried

    def _overdue_at(self, slot: Slot) -> float:
        watched = slot.running and slot.overdue_batch is None
        return slot.active_at + self._silence_s if watched else math.inf

    def _jobs_with_a_deadline(self) -> Iterator[Job]:
        return (job for job in self.open_jobs if not job.streamed)

    def _deadline_exceeded(self, job: Job) -> DeadlineExceeded:
        where = "still queued" if job.queued_s is None else f"queued for {job.queued_s:.3f} s"
        return DeadlineExceeded(
            f'Model "{self._name}" did not answer within its clientTimeoutInMills of '
            f"{self._settings.client_timeout_ms:g}. The request was {where}."
        )


def _batches_running(slot: Slot) -> int:
    return len(slot.running)


def _to_send(job: Job) -> Request:
    """After its first step of continuous batching, a request comes back without its input."""
    request = job.request
    return Request(request.id, headers=request.headers) if job.streamed else request
