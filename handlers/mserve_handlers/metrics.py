"""`context.metrics`: a handler's own measurements, on their way to the frontend."""

import enum
import logging
import math
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, SupportsFloat

import msgspec

logger = logging.getLogger(__name__)

# Far more than one batch measures. It bounds memory where nothing drains, as in a unit test.
MAX_WAITING_SAMPLES = 50_000

_TIME_UNITS = {"ms": "Milliseconds", "s": "Seconds"}
_SIZE_UNITS = {"B": "Bytes", "kB": "Kilobytes", "MB": "Megabytes", "GB": "Gigabytes"}
_UNITS = {**_TIME_UNITS, **_SIZE_UNITS, "percent": "Percent", "count": "Count", "": "unit"}


class Sample(msgspec.Struct, array_like=True):
    """One measurement. Its unit is spelt out, as in TorchServe's metric logs."""

    name: str
    kind: Literal["counter", "gauge", "histogram"]
    value: float
    unit: str
    labels: dict[str, str]
    request_id: str = ""
    # Only Triton's metrics have one. Unlike TorchServe's, they gain no Hostname label.
    description: str | None = None


class MetricTypes(enum.Enum):
    COUNTER = "counter"
    GAUGE = "gauge"
    HISTOGRAM = "histogram"


class UnknownMetricError(LookupError):
    """`get_metric` was asked for a metric that nobody has declared."""


@dataclass(unsafe_hash=True)
class Dimension:
    """One label of a measurement."""

    name: str
    value: Any

    def __str__(self) -> str:
        return f"{self.name}:{self.value}"

    def to_dict(self) -> dict[str, Any]:
        return {"Name": self.name, "Value": self.value}


Dimensions = Sequence[Dimension] | None

# Samples of metrics that were made without a context. A worker has one model, which they join.
loose_samples: deque[Sample] = deque(maxlen=MAX_WAITING_SAMPLES)


def take_all(samples: deque[Sample]) -> Iterator[Sample]:
    # One at a time, since the handler's own threads may be adding more.
    return (samples.popleft() for _ in range(len(samples)))


class CachingMetric:
    """A metric with a fixed name, type, unit and label names."""

    def __init__(
        self,
        metric_name: str,
        unit: str | None,
        dimension_names: Iterable[str] | None = None,
        metric_type: MetricTypes = MetricTypes.COUNTER,
        samples: deque[Sample] = loose_samples,
    ) -> None:
        if not isinstance(metric_name, str) or not metric_name:
            raise TypeError(f"A metric's name must be some text, not {metric_name!r}.")
        if not isinstance(unit, str | None):
            raise TypeError(f"The unit of {metric_name} must be text such as 'ms', not {unit!r}.")
        self.metric_name = metric_name
        self.unit = _UNITS.get(unit or "", str(unit))
        self.dimension_names = [str(name) for name in dimension_names or ()]
        self.metric_type = MetricTypes(metric_type)
        self.description: str | None = None
        self._samples = samples
        self._has_warned = False

    def add_or_update(
        self, value: SupportsFloat, dimension_values: Sequence[Any] = (), request_id: str = ""
    ) -> None:
        if len(dimension_values) != len(self.dimension_names):
            self._drop(f"{dimension_values!r} must give one value each for {self.dimension_names}")
            return
        labels = dict(zip(self.dimension_names, map(str, dimension_values), strict=True))
        self.record(value, labels, request_id)

    def update(
        self, value: SupportsFloat, request_id: str = "", dimensions: Dimensions = None
    ) -> None:
        self.record(value, _labels(dimensions), request_id)

    def record(self, value: SupportsFloat, labels: dict[str, str], request_id: str) -> None:
        try:
            number = float(value)
        except (TypeError, ValueError, RuntimeError) as error:
            raise TypeError(f"{self.metric_name} needs one number, not {value!r:.80}.") from error
        if self.metric_type is not MetricTypes.GAUGE and not math.isfinite(number):
            self._drop(f"{number} would spoil its total for good")
        elif self.metric_type is MetricTypes.COUNTER and number < 0:
            self._drop(f"a counter cannot add {number}; pass metric_type=MetricTypes.GAUGE")
        else:
            kind: Any = self.metric_type.value
            request = str(request_id or "")
            self._samples.append(
                Sample(self.metric_name, kind, number, self.unit, labels, request, self.description)
            )

    def _drop(self, reason: str) -> None:
        # TorchServe only logs these mistakes, so handlers that make them must go on serving.
        if not self._has_warned:
            self._has_warned = True
            logger.warning("Ignoring such values of the metric %s: %s.", self.metric_name, reason)


class Metrics:
    """In each `add_` method, `idx` is the request measured, or None for the whole batch."""

    def __init__(self, model_name: str) -> None:
        self.model_name = model_name
        self.request_ids: Mapping[int, str] | None = None
        self.store: deque[Sample] = deque(maxlen=MAX_WAITING_SAMPLES)
        self._declared: dict[tuple[str, MetricTypes], CachingMetric] = {}

    def drain(self) -> list[Sample]:
        """Hand over what has been measured since the last call."""
        if not self.store and not loose_samples:
            return []
        return [*take_all(self.store), *take_all(loose_samples)]

    def add_metric_to_cache(
        self,
        metric_name: str,
        unit: str | None,
        dimension_names: Iterable[str] | None = None,
        metric_type: MetricTypes = MetricTypes.COUNTER,
    ) -> CachingMetric:
        metric = CachingMetric(metric_name, unit, dimension_names, metric_type, self.store)
        self._declared[metric_name, metric.metric_type] = metric
        return metric

    def get_metric(
        self, metric_name: str, metric_type: MetricTypes = MetricTypes.COUNTER
    ) -> CachingMetric:
        kind = MetricTypes(metric_type)
        if (metric_name, kind) not in self._declared:
            raise UnknownMetricError(
                f"There is no {kind.value} named {metric_name!r}. Declare it with "
                "add_metric_to_cache, or under model_metrics in the metrics_config file."
            )
        return self._declared[metric_name, kind]

    def add_metric(
        self,
        name: str,
        value: SupportsFloat,
        unit: str | None,
        idx: int | None = None,
        dimensions: Dimensions = None,
        metric_type: MetricTypes = MetricTypes.COUNTER,
    ) -> None:
        labels = _labels(dimensions)
        labels.setdefault("ModelName", str(self.model_name))
        labels.setdefault("Level", "Model")
        self._metric(name, unit, labels, metric_type).record(value, labels, self._request_id(idx))

    def add_counter(
        self, name: str, value: SupportsFloat, idx: int | None = None, dimensions: Dimensions = None
    ) -> None:
        self.add_metric(name, value, "count", idx, dimensions)

    def add_time(
        self,
        name: str,
        value: SupportsFloat,
        idx: int | None = None,
        unit: str = "ms",
        dimensions: Dimensions = None,
        metric_type: MetricTypes = MetricTypes.GAUGE,
    ) -> None:
        _check_unit(name, unit, _TIME_UNITS)
        self.add_metric(name, value, unit, idx, dimensions, metric_type)

    def add_size(
        self,
        name: str,
        value: SupportsFloat,
        idx: int | None = None,
        unit: str = "MB",
        dimensions: Dimensions = None,
        metric_type: MetricTypes = MetricTypes.GAUGE,
    ) -> None:
        _check_unit(name, unit, _SIZE_UNITS)
        self.add_metric(name, value, unit, idx, dimensions, metric_type)

    def add_percent(
        self,
        name: str,
        value: SupportsFloat,
        idx: int | None = None,
        dimensions: Dimensions = None,
        metric_type: MetricTypes = MetricTypes.GAUGE,
    ) -> None:
        self.add_metric(name, value, "percent", idx, dimensions, metric_type)

    def add_error(self, name: str, value: SupportsFloat, dimensions: Dimensions = None) -> None:
        labels = _labels(dimensions)
        labels.setdefault("Level", "Error")
        self._metric(name, "", labels, MetricTypes.COUNTER).record(value, labels, "")

    def _metric(
        self, name: str, unit: str | None, label_names: Iterable[str], kind: MetricTypes
    ) -> CachingMetric:
        known = self._declared.get((name, kind))
        return known or self.add_metric_to_cache(name, unit, label_names, kind)

    def _request_id(self, idx: int | None) -> str:
        ids = self.request_ids or {}
        if idx is not None and idx in ids:
            return ids[idx]
        # Under an envelope, one request has several indices.
        return ",".join(dict.fromkeys(ids.values()))


def _labels(dimensions: Dimensions) -> dict[str, str]:
    try:
        return {str(dimension.name): str(dimension.value) for dimension in dimensions or ()}
    except (AttributeError, TypeError) as error:
        raise TypeError(
            f"dimensions must be a list such as [Dimension('Shop', 'north')], not {dimensions!r}."
        ) from error


def _check_unit(name: str, unit: str, allowed: Mapping[str, str]) -> None:
    if unit not in allowed:
        raise ValueError(f"The unit of {name} must be one of {', '.join(allowed)}, not {unit!r}.")
