"""Decides which waiting requests go to which worker."""

import itertools
from collections import deque

from mserve.config.model_settings import ModelSettings
from mserve.metrics.tallies import ModelTallies
from mserve.scheduling.aggregator import Aggregator
from mserve.scheduling.job import Job
from mserve.scheduling.queue import JobQueue
from mserve.scheduling.sequences import Sequences
from mserve.scheduling.slot import Slot, Worker
from mserve.wire import Batch, Kind, Request

_OVERLAPPED_BATCHES = 3  # One for each step.


class Assigner:
    """A worker is offered, in this order: its own unfinished work, a retry, a new batch."""

    def __init__(self, settings: ModelSettings, tallies: ModelTallies) -> None:
        self.slots: dict[Worker, Slot] = {}
        self.queue = JobQueue()
        self.retries: deque[list[Job]] = deque()
        self.sequences = Sequences(settings) if settings.sequence_batching else None
        self.hurry = False  # No more requests will come, so none is worth waiting for.

        self._tallies = tallies
        concurrent = settings.async_communication
        self._batch_size = 1 if concurrent else settings.batch_size
        at_once = _OVERLAPPED_BATCHES if settings.overlap_steps else 1
        self._concurrency = settings.max_concurrency if concurrent else at_once
        self._sends_ahead = not (concurrent or settings.continuous_batching or at_once > 1)
        # A continuous batch is joined at its next step, so nobody need wait for company.
        self._delay_s = 0 if settings.continuous_batching else settings.max_batch_delay_ms / 1000
        self._batch_ids = itertools.count(1)
        self.aggregator = Aggregator(self._batch_size, self._delay_s)

    @property
    def waiting(self) -> int:
        """How many requests are not with a worker."""
        queues = {self.queue, *(slot.queue for slot in self.slots.values())}
        held = self.sequences.waiting if self.sequences else 0
        retries = sum(not job.ended for group in self.retries for job in group)
        return sum(len(queue.jobs) for queue in queues) + held + retries

    @property
    def has_free_worker(self) -> bool:
        return any(map(self._is_free, self.slots.values()))

    def add_worker(self, worker: Worker) -> None:
        if self.sequences:
            aggregator = Aggregator(self._batch_size, self._delay_s)
            self.slots[worker] = Slot(worker, JobQueue(), aggregator)
        else:
            self.slots[worker] = Slot(worker, self.queue, self.aggregator)

    def assign(self, now: float) -> None:
        """Send every batch that should leave now."""
        slots = list(self.slots.values())
        if self.sequences:
            self.sequences.release(slots, now)
        if self.retries:  # They hold back new batches, so abandoned ones must not linger.
            groups = [[job for job in group if not job.ended] for group in self.retries]
            self.retries = deque(filter(None, groups))
        # A round gives each worker one batch at most, the least busy first.
        hungry = sorted(slots, key=lambda slot: len(slot.running))
        while hungry:
            had_retries = bool(self.retries)
            hungry = [slot for slot in hungry if self._feed(slot, now)]
            if had_retries and not self.retries:  # Those who were held back may now go on.
                hungry = slots
        for slot in slots:
            slot.worker.flush()
            if slot.aggregator.is_waiting and not self._is_gathering(slot.queue):
                slot.aggregator.stop_waiting()
            if slot.retiring and not (slot.running or self._holds_sequences(slot)):
                del self.slots[slot.worker]
                if self.sequences:  # In a hurry, idle ones go with their worker.
                    self.sequences.lose(slot)
                slot.worker.dismiss()

    def _feed(self, slot: Slot, now: float) -> bool:
        if slot.isolated or slot.overdue_batch is not None:
            return False
        if slot.kept and (jobs := self._next_step(slot)):
            requests = [_without_input(j) if j.streamed else j.request for j in jobs]
        elif slot.paused and (jobs := self._next_resumed(slot)):
            requests = [_without_input(job) for job in jobs]
        elif jobs := self._next_retry(slot) if self.retries else self._next_batch(slot, now):
            requests = [job.request for job in jobs]
            slot.resumed_last = False
        else:
            return False
        size = len(jobs)
        for job in jobs:
            if job.queued_s is None:
                job.queued_s, job.batch_size = now - job.arrived_at, size
        self._tallies.batch_size.recent.append(size)
        if not slot.running:
            slot.active_at = now
        batch_id = next(self._batch_ids)
        slot.running[batch_id] = jobs
        slot.worker.send(Batch(batch_id, jobs[0].kind, requests))
        return True

    def _next_step(self, slot: Slot) -> list[Job]:
        """Continuous batching: the unfinished requests, and newcomers for the free places."""
        jobs, slot.kept = [job for job in slot.kept if not job.ended], []
        if jobs and self._takes_new_work(slot) and not self.retries:
            jobs += slot.queue.take(self._batch_size - len(jobs), jobs[0].kind)
        return jobs

    def _next_resumed(self, slot: Slot) -> list[Job]:
        """Work that comes in steps takes turns with everything else."""
        others_wait = self.retries or any(job.kind is not Kind.EXPLAIN for job in slot.queue.jobs)
        if slot.running or (slot.resumed_last and others_wait and not slot.retiring):
            return []
        slot.resumed_last = True
        return [slot.paused.popleft()]

    def _next_retry(self, slot: Slot) -> list[Job]:
        if slot.running or slot.retiring:
            return []
        slot.isolated = True
        return self.retries.popleft()

    def _next_batch(self, slot: Slot, now: float) -> list[Job]:
        # With sequences each worker has its own queue, and the shared one holds the rest.
        queue = self.queue if self.queue.jobs else slot.queue
        if not (queue.jobs and self._takes_new_work(slot)):
            return []
        kind = queue.jobs[0].kind
        if slot.paused:  # More explanations would only pile up in the worker.
            kind = next((j.kind for j in queue.jobs if j.kind is not Kind.EXPLAIN), Kind.PREDICT)
            goes = not slot.running
        elif len(slot.running) >= self._concurrency:
            full = queue.rows >= self._batch_size
            goes = full and self._sends_ahead and slot.has_room_ahead(now)
        elif kind is Kind.DESCRIBE or self.hurry or queue is not slot.queue:
            goes = True
        else:
            goes = slot.aggregator.should_send(queue.rows, now)
        return queue.take(1 if kind is Kind.DESCRIBE else self._batch_size, kind) if goes else []

    def _takes_new_work(self, slot: Slot) -> bool:
        return not slot.retiring or self._holds_sequences(slot)

    def _holds_sequences(self, slot: Slot) -> bool:
        return self.sequences is not None and self.sequences.holds(slot, busy_only=self.hurry)

    def _is_free(self, slot: Slot) -> bool:
        return (
            len(slot.running) < self._concurrency
            and not slot.isolated
            and slot.overdue_batch is None
            and self._takes_new_work(slot)
        )

    def _is_gathering(self, queue: JobQueue) -> bool:
        if self.retries or not queue.jobs:
            return False
        return any(slot.queue is queue and self._is_free(slot) for slot in self.slots.values())


def _without_input(job: Job) -> Request:
    """The worker has seen this request before, and knows it by its id."""
    return Request(job.request.id, headers=job.request.headers)
