"""Sequence batching: requests that share an id run in order, on the worker that holds their state.

Only the oldest request of a sequence is ever queued or running, which keeps them in order and out
of each other's batches. The rest wait here.
"""

import math
from collections import OrderedDict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from mserve.config.model_settings import ModelSettings
from mserve.errors import ServeError, Unavailable
from mserve.scheduling.job import Job
from mserve.scheduling.slot import Slot

_MAX_LOST_REMEMBERED = 10_000


@dataclass(eq=False, slots=True)
class _Sequence:
    began_at: float
    used_at: float
    closed: bool = False
    slot: Slot | None = None
    current: list[Job] = field(default_factory=list)
    waiting: list[Job] = field(default_factory=list)


class Sequences:
    def __init__(self, settings: ModelSettings) -> None:
        self._settings = settings
        self._open: dict[str, _Sequence] = {}
        self._lost: OrderedDict[str, None] = OrderedDict()
        self._idle_s = settings.sequence_max_idle_ms / 1000 or math.inf
        self._total_s = settings.sequence_timeout_ms / 1000 or math.inf

    @property
    def waiting(self) -> int:
        return sum(len(sequence.waiting) for sequence in self._open.values())

    @property
    def next_expiry(self) -> float:
        return min(map(self._expiry, self._open.values()), default=math.inf)

    def add(self, sequence_id: str, job: Job, workers: int, now: float) -> None:
        """Hold a job until its turn, or raise the reason why not."""
        self.expire(now)
        if sequence_id in self._lost:
            del self._lost[sequence_id]
            raise lost_sequence(sequence_id)
        if sequence_id not in self._open:
            limit = max(self._settings.max_num_sequence, self._settings.batch_size * workers)
            if len(self._open) >= limit:
                raise Unavailable(
                    f"{limit} sequences are open, which is the limit. "
                    "Try again later, or raise maxNumSequence."
                )
            self._open[sequence_id] = _Sequence(began_at=now, used_at=now)
        waiting = self._open[sequence_id].waiting
        if len(waiting) >= self._settings.max_sequence_job_queue_size:
            raise Unavailable(
                f"Sequence {sequence_id!r} already has {len(waiting)} requests waiting. "
                "Wait for their answers, or raise maxSequenceJobQueueSize."
            )
        waiting.append(job)

    def release(self, slots: Iterable[Slot], now: float) -> None:
        """Queue the next job of every sequence whose last one has ended."""
        accepting = [slot for slot in slots if not slot.retiring]
        for sequence in self._open.values():
            if sequence.current:
                sequence.used_at = now
                sequence.current = [job for job in sequence.current if not job.ended]
            # A continuous stream lets the next request in, which is how clients steer or stop it.
            joinable = self._settings.continuous_batching
            if not (sequence.waiting and all(joinable and j.streamed for j in sequence.current)):
                continue
            sequence.slot = sequence.slot or min(accepting, key=self._count_on, default=None)
            if sequence.slot:
                if sequence.closed:
                    sequence.closed, sequence.began_at = False, now
                sequence.current.append(job := sequence.waiting.pop(0))
                sequence.slot.queue.add(job)

    def discard(self, sequence_id: str, job: Job) -> None:
        if sequence := self._open.get(sequence_id):
            if job in sequence.waiting:
                sequence.waiting.remove(job)
            if sequence.slot:
                sequence.slot.queue.discard(job)

    def close_those_named(self, headers: Mapping[str, str], end_header: str) -> None:
        """A handler ends sequences through a header. Requests that still wait begin a new one."""
        ids = ";".join(value for name, value in headers.items() if name.lower() == end_header)
        for sequence_id in ids.split(";"):
            if sequence := self._open.get(sequence_id.strip()):
                sequence.closed = True

    def expire(self, now: float) -> None:
        for sequence_id, sequence in list(self._open.items()):
            if self._expiry(sequence) <= now:
                del self._open[sequence_id]

    def lose(self, slot: Slot) -> list[Job]:
        """Forget the sequences of a worker that has gone, and return their unanswered jobs."""
        orphans: list[Job] = []
        for sequence_id, sequence in list(self._open.items()):
            if sequence.slot is slot:
                del self._open[sequence_id]
                jobs = [j for j in (*sequence.current, *sequence.waiting) if not j.ended]
                orphans += jobs
                if not jobs:  # Its caller must not carry on against a blank state unawares.
                    self._note_lost(sequence_id)
        return orphans

    def succeed(self, former: "Sequences") -> None:
        for sequence_id, sequence in former._open.items():
            if sequence.slot and not (sequence.closed or sequence_id in self._open):
                self._note_lost(sequence_id)

    def holds(self, slot: Slot, *, busy_only: bool) -> bool:
        return any(
            sequence.slot is slot and not (busy_only and not sequence.current)
            for sequence in self._open.values()
        )

    def _note_lost(self, sequence_id: str) -> None:
        self._lost[sequence_id] = None
        if len(self._lost) > _MAX_LOST_REMEMBERED:
            self._lost.popitem(last=False)

    def _count_on(self, slot: Slot) -> int:
        return sum(sequence.slot is slot for sequence in self._open.values())

    def _expiry(self, sequence: _Sequence) -> float:
        if sequence.current or sequence.waiting:
            return math.inf
        if sequence.closed:
            return -math.inf
        return min(sequence.used_at + self._idle_s, sequence.began_at + self._total_s)


def lost_sequence(sequence_id: str | None) -> ServeError:
    return ServeError(
        f"The worker that held the state of sequence {sequence_id!r} has died or been retired. "
        "Start the sequence again."
    )
