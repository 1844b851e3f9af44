"""What the dispatcher knows about one worker."""

import math
from collections import deque
from dataclasses import dataclass, field
from typing import Protocol

from mserve.scheduling.aggregator import Aggregator
from mserve.scheduling.job import Job
from mserve.scheduling.queue import JobQueue
from mserve.wire import ToWorker

# A round trip costs more than a cheap handler does, so this much work may wait in a worker's
# socket (benchmark: `echo`). Work that is sent ahead can no longer be cancelled, so it is short.
SEND_AHEAD_S = 0.002
MAX_BATCHES_AHEAD = 64


class Worker(Protocol):
    def send(self, message: ToWorker) -> None: ...

    def flush(self) -> None:
        """What was sent should leave now, rather than soon."""

    def abort(self) -> None:
        """It is overdue: end it, and then report it as lost."""

    def dismiss(self) -> None:
        """It was retiring and has finished its work."""


@dataclass(eq=False, slots=True)
class Slot:
    worker: Worker
    queue: JobQueue
    aggregator: Aggregator

    running: dict[int, list[Job]] = field(default_factory=dict)  # By batch id, oldest first.
    kept: list[Job] = field(default_factory=list)  # Between two steps of continuous batching.
    paused: deque[Job] = field(default_factory=deque)  # Between two `Steps`.
    resumed_last: bool = False
    isolated: bool = False  # It runs a retry, which nothing may join.
    retiring: bool = False
    overdue_batch: int | None = None
    active_at: float = 0.0  # When it last showed progress, or was last given work while idle.
    answered_at: float = -math.inf
    batch_s: float = math.inf

    def finished_batch(self, seconds: float, now: float) -> None:
        self.answered_at = now
        self.isolated = False
        # One slow batch counts at once; trust comes back gradually.
        known = seconds < self.batch_s < math.inf
        self.batch_s = 0.75 * self.batch_s + 0.25 * seconds if known else seconds

    def has_room_ahead(self, now: float) -> bool:
        running = len(self.running)
        return (
            running < MAX_BATCHES_AHEAD
            and running * self.batch_s < SEND_AHEAD_S
            and now - self.answered_at < SEND_AHEAD_S
        )
