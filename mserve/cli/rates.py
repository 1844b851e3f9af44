"""Turns two of the server's snapshots into what happened between them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

Json = dict[str, Any]


class Spread(NamedTuple):
    """Part of a histogram. The last count is of the values above the last bound."""

    counts: list[int]
    total: float

    @property
    def mean(self) -> float | None:
        return self.total / sum(self.counts) if any(self.counts) else None

    def quantile(self, share: float, bounds: Sequence[float]) -> float | None:
        """An estimate, which takes values to be spread evenly within a bucket."""
        rank = share * sum(self.counts)
        for low, high, count in zip((0, *bounds), (*bounds, bounds[-1]), self.counts, strict=True):
            if count and rank <= count:
                return low + (high - low) * rank / count
            rank -= count
        return None


def with_rates(before: Json, now: Json) -> Json:
    """`now`, in which each model has gained `recent` and `sinceStart`."""
    seconds = now["clock"] - before["clock"]
    earlier = {(model["name"], model.get("version")): model for model in before["models"]}
    models = []
    for model in now["models"]:
        if "counts" in model:
            old = earlier.get((model["name"], model["version"]))
            if old and old["counts"]["requests"] > model["counts"]["requests"]:
                old = None  # It was registered anew, and counts from zero again.
            requests = model["counts"]["requests"] - (old["counts"]["requests"] if old else 0)
            rate = {"seconds": seconds, "requestsPerSecond": requests / seconds}
            recent, ever = (_measure(start, model, now["bounds"]) for start in (old, None))
            model = model | {"recent": rate | recent, "sinceStart": ever}
        models.append(model)
    return now | {"models": models}


def _measure(old: Json | None, new: Json, bounds: Json) -> Json:
    def spread(name: str) -> Spread:
        end = new["histograms"][name]
        if old is None:
            return Spread(end["counts"], end["sum"])
        start = old["histograms"][name]
        counts = [b - a for a, b in zip(start["counts"], end["counts"], strict=True)]
        return Spread(counts, end["sum"] - start["sum"])

    latency = spread("requestSeconds")
    return {
        "meanSeconds": latency.mean,
        "p99Seconds": latency.quantile(0.99, bounds["seconds"]),
        "meanQueueSeconds": spread("queueSeconds").mean,
        "meanBatchSize": spread("batchSize").mean,
    }
