"""Plain counters, cheap enough for the request path. Prometheus types are made only on a scrape."""

from bisect import bisect_left, bisect_right
from dataclasses import dataclass, field
from itertools import pairwise

SECONDS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 120)
BATCH_SIZES = (1, 2, 4, 8, 16, 32, 64, 128, 256)
_FOLD_AT = 2048


class Histogram:
    """Values gather in `recent`, and are sorted into buckets by the thousand or when read."""

    __slots__ = ("_counts", "_total", "bounds", "recent")

    def __init__(self, bounds: tuple[float, ...]) -> None:
        self.bounds = bounds
        self.recent: list[float] = []
        self._counts = [0] * (len(bounds) + 1)
        self._total = 0.0

    @property
    def counts(self) -> list[int]:
        self.fold()
        return self._counts

    @property
    def total(self) -> float:
        self.fold()
        return self._total

    def copy(self) -> "Histogram":
        twin = Histogram(self.bounds)
        twin._counts, twin._total = [*self.counts], self._total
        return twin

    def observe(self, value: float) -> None:
        self._counts[bisect_left(self.bounds, value)] += 1
        self._total += value

    def fold(self) -> None:
        if not self.recent:
            return
        values, self.recent = sorted(self.recent), []
        edges = [0, *(bisect_right(values, bound) for bound in self.bounds), len(values)]
        for bucket, (start, end) in enumerate(pairwise(edges)):
            self._counts[bucket] += end - start
        self._total += sum(values)


@dataclass(slots=True)
class ModelTallies:
    latency_s: Histogram = field(default_factory=lambda: Histogram(SECONDS))
    queue_s: Histogram = field(default_factory=lambda: Histogram(SECONDS))
    handler_s: Histogram = field(default_factory=lambda: Histogram(SECONDS))
    batch_size: Histogram = field(default_factory=lambda: Histogram(BATCH_SIZES))
    retries: int = 0
    refused: int = 0
    restarts: int = 0
    failures: int = 0  # Requests that ended with a 5xx.

    def fold_if_due(self) -> None:
        histograms = (self.latency_s, self.queue_s, self.handler_s, self.batch_size)
        if len(self.latency_s.recent) + len(self.batch_size.recent) > _FOLD_AT:
            for histogram in histograms:
                histogram.fold()


@dataclass(slots=True)
class Traffic:
    requests: int = 0
    latency_s: float = 0.0
    queue_s: float = 0.0
