"""Keeps the measurements that handlers make through `context.metrics`."""

import functools
import logging
import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from mserve.config.metrics_file import DeclaredMetric
from mserve.metrics.tallies import Histogram
from mserve_handlers.metrics import Sample

log = logging.getLogger(__name__)

MAX_SERIES_PER_MODEL = 10_000
# The Prometheus client's defaults, and then on up, since handlers mostly time in milliseconds.
_BOUNDS = (
    0.005,
    0.01,
    0.025,
    0.05,
    0.075,
    0.1,
    0.25,
    0.5,
    0.75,
    1,
    2.5,
    5,
    7.5,
    10,
    25,
    50,
    100,
    250,
    500,
    1000,
    2500,
    10_000,
)

Labels = tuple[tuple[str, str], ...]


@dataclass
class Family:
    kind: str
    description: str
    names_host: bool
    series: dict[Labels, float | Histogram] = field(default_factory=dict)


class HandlerMetrics:
    def __init__(self, declared: Mapping[str, DeclaredMetric], auto_detect: bool) -> None:
        self.families: dict[str, Family] = {}
        self._declared = declared
        self._auto_detect = auto_detect
        self._by_model: dict[str, set[tuple[str, Labels]]] = {}
        self._warned: set[tuple[str, str]] = set()

    def record(self, model: str, sample: Sample) -> None:
        declared = self._declared.get(sample.name)
        if not (declared or self._auto_detect or sample.name == "HandlerTime"):
            self._warn(
                model, "is not in metrics_config, and model_metrics_auto_detect is off", sample
            )
            return
        name = _legal(sample.name)
        labels = tuple(sorted((_legal(key), value) for key, value in sample.labels.items()))
        owned = self._by_model.setdefault(model, set())
        if len(owned) >= MAX_SERIES_PER_MODEL and (name, labels) not in owned:
            self._warn(model, f"would pass the limit of {MAX_SERIES_PER_MODEL:,} series", sample)
            return
        owned.add((name, labels))
        source = declared or sample
        if (family := self.families.get(name)) is None:
            usual = f"Measured by a handler, in {source.unit or 'no unit'}."
            family = self.families[name] = Family(
                source.kind, sample.description or usual, sample.description is None
            )
        if (value := family.series.get(labels)) is None:
            value = family.series[labels] = (
                Histogram(_BOUNDS) if family.kind == "histogram" else 0.0
            )
        if isinstance(value, Histogram):
            value.observe(sample.value)
        else:
            family.series[labels] = sample.value + (value if family.kind == "counter" else 0)

    def forget(self, model: str) -> None:
        for name, labels in self._by_model.pop(model, ()):
            if family := self.families.get(name):
                family.series.pop(labels, None)
                if not family.series:
                    del self.families[name]

    def _warn(self, model: str, why: str, sample: Sample) -> None:
        if (model, why) not in self._warned:
            self._warned.add((model, why))
            log.warning("%s: the metric %r is dropped, because it %s.", model, sample.name, why)


@functools.lru_cache(maxsize=1024)
def _legal(name: str) -> str:
    """One illegal name would make Prometheus refuse the whole page."""
    return re.sub(r"\W|^(?=\d)|^$", "_", name, flags=re.ASCII)
