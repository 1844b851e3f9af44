"""The server-wide measurements that TorchServe has, and its log files of them."""

import asyncio
import logging
import socket
import time
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

from mserve.config.metrics_file import read_metrics_config
from mserve.config.settings import Settings
from mserve.gpus import Gpus
from mserve.metrics.handler_metrics import HandlerMetrics
from mserve.metrics.host import HostProbes
from mserve.metrics.tallies import Traffic
from mserve_handlers.metrics import Sample

_server_log = logging.getLogger("mserve.server_metrics")
_model_log = logging.getLogger("mserve.model_metrics")
_HOST = {"Level": "Host"}


class Recorder:
    def __init__(self, settings: Settings, gpus: Gpus) -> None:
        declared = read_metrics_config(settings.metrics_config) if settings.metrics_config else {}
        self.hostname = socket.gethostname()
        self.handlers = HandlerMetrics(declared, settings.model_metrics_auto_detect)
        self.host = None if settings.disable_system_metrics else HostProbes(gpus)
        self.replies: Counter[int] = Counter()  # By status class: 2, 4 or 5.
        self.traffic: defaultdict[tuple[str, str], Traffic] = defaultdict(Traffic)
        self.prediction_s: dict[str, float] = {}  # Like all that follow, the latest value.
        self.load_s: dict[str, dict[str, float]] = {}  # By model, then by worker.
        self.queue_s = 0.0
        self.overhead_s = 0.0
        self._logs = settings.metrics_mode == "log"
        self._interval_s = settings.metric_time_interval_s

    def replied(self, status: int) -> None:
        status_class = status // 100 if status >= 400 else 2
        self.replies[status_class] += 1
        if self._logs:
            self._log(_server_log, f"Requests{status_class}XX", "Count", 1, _HOST)

    def request_ended(self, model: str, version: str, latency_s: float, queue_s: float) -> None:
        traffic = self.traffic[model, version]
        traffic.requests += 1
        traffic.latency_s += latency_s
        traffic.queue_s += queue_s
        self.queue_s = queue_s
        self.overhead_s = max(0.0, latency_s - queue_s - self.prediction_s.get(model, 0.0))
        if self._logs:
            labels = {"model_name": model, "model_version": version}
            for name, unit, value, dimensions in (
                ("ts_inference_requests_total", "Count", 1, labels),
                ("ts_inference_latency_microseconds", "Microseconds", latency_s * 1e6, labels),
                ("ts_queue_latency_microseconds", "Microseconds", queue_s * 1e6, labels),
                ("QueueTime", "Milliseconds", queue_s * 1e3, _HOST),
                ("WorkerThreadTime", "Milliseconds", self.overhead_s * 1e3, _HOST),
            ):
                self._log(_server_log, name, unit, value, dimensions)

    def batch_ended(self, model: str, seconds: float, samples: Sequence[Sample]) -> None:
        self.prediction_s[model] = seconds
        for sample in samples:
            self.handlers.record(model, sample)
        if self._logs:
            labels = {"ModelName": model, "Level": "Model"}
            self._log(_model_log, "PredictionTime", "Milliseconds", seconds * 1e3, labels)
            for s in samples:
                self._log(_model_log, s.name, s.unit, s.value, s.labels, s.request_id)

    def worker_loaded(self, model: str, worker: str, seconds: float) -> None:
        self.load_s.setdefault(model, {})[worker] = seconds
        if self._logs:
            labels = {"WorkerName": worker, **_HOST}
            self._log(_server_log, "WorkerLoadTime", "Milliseconds", seconds * 1e3, labels)

    def forget(self, model: str) -> None:
        """Its last version is gone."""
        self.handlers.forget(model)
        self.prediction_s.pop(model, None)
        self.load_s.pop(model, None)
        for key in [key for key in self.traffic if key[0] == model]:
            del self.traffic[key]

    async def log_host_periodically(self) -> None:
        while self._logs and self.host:
            for name, unit, value, labels in await asyncio.to_thread(self.host.read):
                self._log(_server_log, name, unit, value, _HOST | labels)
            await asyncio.sleep(self._interval_s)

    def _log(
        self,
        file: logging.Logger,
        name: str,
        unit: str,
        value: float,
        labels: Mapping[str, str],
        request_id: str = "",
    ) -> None:
        dimensions = ",".join(f"{key}:{text}" for key, text in labels.items())
        request = f",requestID:{request_id}" if request_id else ""
        file.info(
            f"{name}.{unit}:{float(value)}|#{dimensions}"
            f"|#hostname:{self.hostname}{request},timestamp:{int(time.time())}"
        )
