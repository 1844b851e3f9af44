"""TorchServe's older metrics API, whose objects a handler makes by itself."""

from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, SupportsFloat

from mserve_handlers.metrics import (
    CachingMetric,
    Dimension,
    Metrics,
    Sample,
    loose_samples,
    take_all,
)


class MetricsStore(Metrics):
    def __init__(self, request_ids: Any, model_name: str) -> None:
        super().__init__(model_name)
        if request_ids is not None:
            is_batch = isinstance(request_ids, Mapping)
            self.request_ids = request_ids if is_batch else {0: str(request_ids)}


class Metric:
    """A counter. `update` adds to it, and `emit_metrics` adds the value it was made with."""

    def __init__(
        self,
        name: str,
        value: SupportsFloat,
        unit: str,
        dimensions: Sequence[Dimension],
        request_id: str | None = None,
        metric_method: str | None = None,
    ) -> None:
        self._metric = CachingMetric(name, unit)
        self.name = name
        self.value = value
        self.unit = self._metric.unit
        self.dimensions = dimensions
        self.request_id = request_id
        self.metric_method = metric_method

    def update(self, value: SupportsFloat) -> None:
        self._metric.update(value, self.request_id or "", self.dimensions)


def emit_metrics(metrics: deque[Sample] | Iterable[Metric] | None) -> None:
    """Send a store's samples, or some `Metric`s, to the server along with the current batch's."""
    if isinstance(metrics, deque):
        loose_samples.extend(take_all(metrics))
        return
    for metric in metrics or ():
        metric.update(metric.value)
