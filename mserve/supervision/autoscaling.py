"""How many workers a model should have, between its minimum and its maximum."""

import math
from typing import NamedTuple

_NEGLIGIBLE_CORES = 0.05


class Demand(NamedTuple):
    """A glance at a model."""

    workers: int
    busy_workers: int
    backlog_s: float  # How long the oldest request has queued, beyond the batch delay.


class Autoscaler:
    """Quick to grow and slow to shrink, which is what keeps it from flapping."""

    def __init__(self, grow_above_s: float, shrink_after_s: float) -> None:
        self._grow_above_s = grow_above_s
        self._shrink_after_s = shrink_after_s
        self._was_behind = False
        self._spare_since = math.inf
        self._most_busy = 0

    def wanted(self, demand: Demand, now: float) -> int:
        is_behind = demand.backlog_s > self._grow_above_s
        # Twice running, so that one burst, or one slow batch, starts no process.
        must_grow, self._was_behind = is_behind and self._was_behind, is_behind
        if is_behind or demand.busy_workers >= demand.workers:
            self._spare_since, self._most_busy = math.inf, 0
            return demand.workers * 2 if must_grow else demand.workers
        self._spare_since = min(self._spare_since, now)
        self._most_busy = max(self._most_busy, demand.busy_workers)
        if now - self._spare_since < self._shrink_after_s:
            return demand.workers
        needed, self._spare_since, self._most_busy = self._most_busy, now, 0
        return needed


def room_for_workers(
    spare_cores: float, cores_each: float, spare_bytes: int, bytes_each: int
) -> int:
    """How many more fit. A handler that mostly waits needs no core, and is limited by memory."""
    by_memory = spare_bytes // max(1, bytes_each)
    if cores_each < _NEGLIGIBLE_CORES:
        return max(0, by_memory)
    return max(0, min(by_memory, math.floor(spare_cores / cores_each + 0.5)))
