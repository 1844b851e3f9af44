"""Copies a server's metrics to Ray's, which label them by replica and are scraped on each node."""

from typing import Any

from prometheus_client.parser import text_string_to_metric_families
from ray.serve.metrics import Gauge


class MetricsMirror:
    """Every sample becomes a gauge of the same name, so rate() and quantiles work as before."""

    def __init__(self) -> None:
        self._gauges: dict[str, Gauge] = {}

    def update(self, page: str) -> None:
        for family in text_string_to_metric_families(page):
            for sample in family.samples:
                if not sample.name.startswith("mserve_"):
                    continue
                if sample.name not in self._gauges:
                    labels: Any = tuple(sample.labels)
                    self._gauges[sample.name] = Gauge(sample.name, family.documentation, labels)
                self._gauges[sample.name].set(sample.value, sample.labels)
