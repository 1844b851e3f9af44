"""One model's traffic: admits each request, and sees to it that it ends exactly once."""

import itertools
import math
from collections.abc import Iterator

from mserve.config.model_settings import ModelSettings
from mserve.errors import DeadlineExceeded, ServeError, Unavailable
from mserve.metrics.tallies import ModelTallies
from mserve.scheduling import retry
from mserve.scheduling.assigner import Assigner
from mserve.scheduling.job import Job, Outcome
from mserve.scheduling.sequences import lost_sequence
from mserve.scheduling.slot import Slot, Worker
from mserve.wire import Abandon, Cancel, Done, Parts, Reply

# An async worker times out its own requests. It is ended only if it fails to do even that.
_ASYNC_GRACE_S = 2.0


class Dispatcher:
    """Its owner reports each event, and calls `tick` soon after and again by `wake_at`.

    Apart from a batch that has just filled, only `tick` sends any, so that a burst of events costs
    one round of decisions.
    """

    def __init__(
        self,
        name: str,
        settings: ModelSettings,
        max_queue_bytes: int,
        sequence_end_header: str,
    ) -> None:
        self.tallies = ModelTallies()
        self.refusal: str | None = None  # While set, every new request is turned away with it.
        self.closing: str | None = None  # The same, but steps of accepted requests still pass.
        self.open_jobs: dict[Job, None] = {}  # In order of arrival.
        self.ended_jobs: list[Job] = []  # Until the owner takes them, to count them together.

        self._name = name
        self._settings = settings
        self._max_queue_bytes = max_queue_bytes
        self._sequence_end_header = sequence_end_header.lower()
        self._silence_s = (
            settings.response_timeout_s + settings.async_communication * _ASYNC_GRACE_S
        )
        self._deadline_s = settings.client_timeout_ms / 1000 or math.inf
        self._assigner = Assigner(settings, self.tallies)
        self._slots = self._assigner.slots
        self._queue = self._assigner.queue
        self._sequences = self._assigner.sequences
        self._open_rows = 0

    @property
    def waiting(self) -> int:
        return self._assigner.waiting

    @property
    def wake_at(self) -> float:
        soonest = self._sequences.next_expiry if self._sequences else math.inf
        if self._deadline_s != math.inf and (oldest := next(self._jobs_with_a_deadline(), None)):
            soonest = min(soonest, oldest.arrived_at + self._deadline_s)
        for slot in self._slots.values():
            soonest = min(soonest, slot.aggregator.send_at, self._overdue_at(slot))
        return soonest

    @property
    def busy_workers(self) -> int:
        return sum(bool(slot.running) for slot in self._slots.values())

    def longest_wait_s(self, now: float) -> float:
        queues = (self._queue, *(slot.queue for slot in self._slots.values()))
        return now - min((queue.jobs[0].arrived_at for queue in queues if queue.jobs), default=now)

    def take_ended_jobs(self) -> list[Job]:
        jobs, self.ended_jobs = self.ended_jobs, []
        return jobs

    def jobs_in(self, worker: Worker, batch_id: int) -> list[Job]:
        slot = self._slots.get(worker)
        return slot.running.get(batch_id, []) if slot else []

    def tick(self, now: float) -> None:
        if self._deadline_s != math.inf:
            self._expire(now)
        for slot in self._slots.values():
            if self._overdue_at(slot) <= now:
                slot.overdue_batch = next(iter(slot.running))
                slot.worker.abort()
        if self._sequences:
            self._sequences.expire(now)
        self._assigner.hurry = bool(self.refusal or self.closing)
        self._assigner.aggregator.saw_callers(self._open_rows)
        self._assigner.assign(now)

    # What callers do.

    def submit(self, job: Job) -> None:
        """Accept a job, or raise the reason why not."""
        if refusal := self.refusal or (None if job.nested else self.closing):
            raise Unavailable(refusal)
        request, queue = job.request, self._queue
        job.size_bytes = len(request.body) if request.body else 0
        if request.fields:
            job.size_bytes += sum(map(len, request.fields.values()))
        if (
            len(queue.jobs) >= self._settings.job_queue_size
            or queue.size_bytes + job.size_bytes > self._max_queue_bytes
            or self._settings.use_job_ticket
        ):
            self._require_room(job)
        if self._sequences and job.sequence_id is not None:
            self._sequences.add(job.sequence_id, job, max(1, len(self._slots)), job.arrived_at)
        else:
            queue.add(job)
        self.open_jobs[job] = None
        self._open_rows += job.rows
        # The worker can start on it while the rest of this burst is handled (`echo-batched`).
        if queue.rows == self._settings.batch_size > 1:
            self._assigner.assign(job.arrived_at)

    def cancel(self, job: Job) -> None:
        """End a job wherever it is, without an answer. If it has not started, it never will."""
        if job.ended:
            return
        job.withdrawn = True
        self._close(job)
        self._queue.discard(job)
        if self._sequences and job.sequence_id is not None:
            self._sequences.discard(job.sequence_id, job)
        for slot in self._slots.values():
            if job in slot.paused:
                slot.paused.remove(job)
                slot.worker.send(Abandon(job.request.id))
            for batch_id, jobs in (
                slot.running.items() if self._settings.async_communication else ()
            ):
                if job in jobs:
                    slot.worker.send(Cancel(batch_id))

    def fail_all(self, message: str) -> None:
        for job in list(self.open_jobs):
            self._interrupt(job, Unavailable(message))

    def hand_over(self, heir: "Dispatcher") -> None:
        """Move the waiting jobs of a model that has never had a worker."""
        for job in list(self.open_jobs):
            self.cancel(job)
            self.ended_jobs.pop()
            job.ended = job.withdrawn = False
            try:
                heir.submit(job)
            except ServeError as error:
                job.ended, job.status = True, error.status
                self.ended_jobs.append(job)
                job.on_outcome(error)

    def succeed(self, former: "Dispatcher") -> None:
        """It takes the traffic of `former`, whose sequences cannot bring their state along."""
        if self._sequences and former._sequences:
            self._sequences.succeed(former._sequences)

    # What workers do.

    def add_worker(self, worker: Worker) -> None:
        self._assigner.add_worker(worker)

    def retire_worker(self, worker: Worker) -> None:
        """Give it nothing new, and dismiss it once it has finished what it has."""
        if slot := self._slots.get(worker):
            slot.retiring = True

    def forget_workers(self) -> None:
        self._slots.clear()

    def on_parts(self, worker: Worker, parts: Parts, now: float) -> None:
        # A handler's own thread may still be streaming after its batch has ended.
        if jobs := self.jobs_in(worker, parts.batch_id):
            for reply in parts.replies:
                if not jobs[reply.index].ended:
                    self._slots[worker].active_at = now
                    self._answer(jobs[reply.index], reply)

    def on_done(self, worker: Worker, done: Done, now: float) -> list[Job]:
        """Deliver a batch's replies. Returns the jobs that failed because the handler raised."""
        slot = self._slots[worker]
        # Where batches overlap, one that passes a stuck elder must not buy it more time.
        if self._settings.async_communication or done.batch_id == next(iter(slot.running)):
            slot.active_at = now
        jobs = slot.running.pop(done.batch_id)
        slot.finished_batch(done.seconds, now)
        self.tallies.handler_s.recent.append(done.seconds)
        replies, failed = done.replies, []
        if done.suspects:
            suspects = [jobs[index] for index in done.suspects]
            retried = self._retry(retry.after_exception(suspects))
            failed = [job for job in suspects if not (job in retried or job.ended)]
            replies = [reply for reply in replies if jobs[reply.index] not in retried]
        for reply in replies:
            job = jobs[reply.index]
            job.handler_s += done.seconds
            if reply.paused:
                self._pause(slot, job)
            elif reply.final and not (job.ended or reply.error is not None or self._sequences):
                self._end(job, reply)  # The usual case, spared the questions of `_answer`.
            elif not job.ended:
                self._answer(job, reply)
                if not reply.final:
                    slot.kept.append(job)
        return failed

    def on_lost(self, worker: Worker, last_started: int, error: ServeError) -> None:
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

        # These never reached the handler, so they go back even where replays are off.
        untouched = [[job for job in jobs if retry.is_replayable(job)] for jobs in unbegun]
        self._assigner.retries.extendleft(reversed(untouched))
        spared = self._retry(groups + retry.one_at_a_time(slot.paused)).union(*untouched)
        for job in itertools.chain(*slot.running.values(), slot.kept, slot.paused):
            if not (job.ended or job in spared):
                self._end(job, error)
        for job in self._sequences.lose(slot) if self._sequences else ():
            self._end(job, lost_sequence(job.sequence_id))

    def _require_room(self, job: Job) -> None:
        assigner, queue = self._assigner, self._queue
        self.tick(job.arrived_at)  # A free worker may yet make some.
        # A batch that a free worker is waiting to fill is no backlog.
        if len(queue.jobs) >= self._settings.job_queue_size and not assigner.aggregator.is_waiting:
            problem = f"is full, with {len(queue.jobs)} requests. Raise job_queue_size"
        elif queue.jobs and queue.size_bytes + job.size_bytes > self._max_queue_bytes:
            problem = f"is full, with {queue.size_bytes:,} bytes. Raise job_queue_bytes"
        elif self._settings.use_job_ticket and not assigner.has_free_worker:
            problem = "takes no request while every worker is busy. Turn off useJobTicket"
        else:
            return
        self.tallies.refused += 1
        raise Unavailable(
            f'The queue of model "{self._name}" {problem}, add workers, or try again shortly.'
        )

    def _answer(self, job: Job, reply: Reply) -> None:
        if self._sequences:
            self._sequences.close_those_named(reply.headers, self._sequence_end_header)
        if reply.error is not None:
            self._end(job, ServeError(reply.error, reply.status))
        elif reply.final:
            self._end(job, reply)
        else:
            job.streamed = True
            job.on_outcome(reply)

    def _pause(self, slot: Slot, job: Job) -> None:
        if job.ended:
            slot.worker.send(Abandon(job.request.id))
        elif slot.resumed_last:  # One at a time, so that only one holds working memory.
            slot.paused.appendleft(job)
        else:
            slot.paused.append(job)

    def _interrupt(self, job: Job, error: ServeError) -> None:
        self.cancel(job)
        job.status = error.status
        job.on_outcome(error)

    def _end(self, job: Job, outcome: Outcome) -> None:
        job.status = outcome.status
        self._close(job)
        job.on_outcome(outcome)

    def _close(self, job: Job) -> None:
        job.ended = True
        del self.open_jobs[job]
        self._open_rows -= job.rows
        self.ended_jobs.append(job)

    def _retry(self, groups: list[list[Job]]) -> set[Job]:
        if not self._settings.replay_requests:
            return set()
        self._assigner.retries.extendleft(reversed(groups))
        retried = set(itertools.chain(*groups))
        self.tallies.retries += len(retried)
        return retried

    def _overdue_at(self, slot: Slot) -> float:
        watched = slot.running and slot.overdue_batch is None
        return slot.active_at + self._silence_s if watched else math.inf

    def _jobs_with_a_deadline(self) -> Iterator[Job]:
        return (job for job in self.open_jobs if not job.streamed)

    def _expire(self, now: float) -> None:
        def is_late(job: Job) -> bool:
            return job.arrived_at + self._deadline_s <= now

        for job in list(itertools.takewhile(is_late, self._jobs_with_a_deadline())):
            where = "still queued" if job.queued_s is None else f"queued for {job.queued_s:.3f} s"
            self._interrupt(
                job,
                DeadlineExceeded(
                    f'Model "{self._name}" did not answer within its clientTimeoutInMills of '
                    f"{self._settings.client_timeout_ms}. The request was {where}."
                ),
            )
