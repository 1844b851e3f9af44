"""A model's log lines and metrics, which join those of any other handler."""

import logging
from collections.abc import Mapping, Sequence

from mserve_handlers.metrics import CachingMetric, MetricTypes
from mserve_handlers.triton.pb_utils.errors import TritonModelException
from mserve_handlers.triton.pb_utils.strings import text

_log = logging.getLogger("model")


class Logger:
    VERBOSE, INFO, WARNING, ERROR = logging.DEBUG, logging.INFO, logging.WARNING, logging.ERROR

    @staticmethod
    def log(message: str, level: int = logging.INFO) -> None:
        _log.log(level, "%s", text(message))

    @staticmethod
    def log_verbose(message: str) -> None:
        _log.debug("%s", text(message))

    @staticmethod
    def log_info(message: str) -> None:
        _log.info("%s", text(message))

    @staticmethod
    def log_warn(message: str) -> None:
        _log.warning("%s", text(message))

    @staticmethod
    def log_error(message: str) -> None:
        _log.error("%s", text(message))


class Metric:
    """One series. Its `value` is this worker's own; the server adds up the workers' counters."""

    def __init__(self, family: CachingMetric, labels: Mapping[str, str]) -> None:
        self._family = family
        self._labels = {str(key): str(value) for key, value in labels.items()}
        self._value = 0.0

    def increment(self, value: float) -> None:
        self._require("increment", MetricTypes.COUNTER, MetricTypes.GAUGE)
        if self._family.metric_type is MetricTypes.GAUGE:
            self.set(self._value + value)
            return
        if value < 0:
            raise TritonModelException(f"The counter {self._family.metric_name} cannot go down.")
        self._value += value
        self._family.record(value, self._labels, "")

    def set(self, value: float) -> None:
        self._require("set", MetricTypes.GAUGE)
        self._value = float(value)
        self._family.record(value, self._labels, "")

    def observe(self, value: float) -> None:
        self._require("observe", MetricTypes.HISTOGRAM)
        self._family.record(value, self._labels, "")

    def value(self) -> float:
        self._require("value", MetricTypes.COUNTER, MetricTypes.GAUGE)
        return self._value

    def _require(self, method: str, *kinds: MetricTypes) -> None:
        if (kind := self._family.metric_type) not in kinds:
            name = self._family.metric_name
            raise TritonModelException(f"{name} is a {kind.value}, which has no {method}().")


class MetricFamily:
    COUNTER, GAUGE, HISTOGRAM = MetricTypes.COUNTER, MetricTypes.GAUGE, MetricTypes.HISTOGRAM

    def __init__(self, name: str, description: str, kind: MetricTypes) -> None:
        self._family = CachingMetric(name, None, None, kind)
        self._family.description = text(description)

    def Metric(
        self, labels: Mapping[str, str] | None = None, buckets: Sequence[float] | None = None
    ) -> Metric:
        """A histogram has the server's buckets, whatever is given here."""
        return Metric(self._family, labels or {})
