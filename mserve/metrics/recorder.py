"""The server-wide measurements that TorchServe has, and its log files of them."""

import asyncio
import logging
import socket
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence

from mserve.config.metrics_file import read_metrics_config
from mserve.config.settings import Settings
from mserve.gpus import Gpus
from mserve.metrics.handler_metrics import HandlerMetrics
from mserve.metrics.host import HostProbes
from mserve.metrics.tallies import ModelTallies, Traffic
from mserve.scheduling.job import Job
from mserve.wire import Kind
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
        self.before_reading: list[Callable[[], None]] = []  # Each hands in what it holds back.
        self._logs = settings.metrics_mode == "log"
        self._interval_s = settings.metric_time_interval_s

    def replied(self, statuses: list[int]) -> None:
        for status, count in Counter(statuses).items():
            status_class = status // 100 if status >= 400 else 2
            self.replies[status_class] += count
            for _ in range(count if self._logs else 0):
                self._log(_server_log, f"Requests{status_class}XX", "Count", 1, _HOST)

    def requests_ended(
        self, model: str, tallies: ModelTallies, jobs: Sequence[Job], now: float
    ) -> None:
        """Takes many at once, which is what keeps metrics cheap (benchmark: `echo-batched`)."""
        for version in {job.asked_version for job in jobs}:
            alike = [j for j in jobs if j.asked_version == version and j.kind is not Kind.DESCRIBE]
            if not alike:
                continue
            latencies = [now - job.arrived_at for job in alike]
            waits = [now - j.arrived_at if j.queued_s is None else j.queued_s for j in alike]
            tallies.latency_s.recent += latencies
            tallies.queue_s.recent += waits
            tallies.failures += sum([job.status >= 500 for job in alike])
            traffic = self.traffic[model, version or "default"]
            traffic.requests += len(alike)
            traffic.latency_s += sum(latencies)
            traffic.queue_s += sum(waits)
            self.queue_s = waits[-1]
            self.overhead_s = max(0.0, latencies[-1] - waits[-1] - alike[-1].handler_s)
            for job, latency_s, queue_s in (
                zip(alike, latencies, waits, strict=True) if self._logs else ()
            ):
                self._log_request(model, job, latency_s, queue_s)
        tallies.fold_if_due()

    def batch_ended(self, model: str, seconds: float, samples: Sequence[Sample]) -> None:
        self.prediction_s[model] = seconds
        for sample in samples:
            self.handlers.record(model, sample)
        if self._logs:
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

    def _log_request(self, model: str, job: Job, latency_s: float, queue_s: float) -> None:
        labels = {"model_name": model, "model_version": job.asked_version or "default"}
        overhead_s = max(0.0, latency_s - queue_s - job.handler_s)
        for name, unit, value, dimensions in (
            ("ts_inference_requests_total", "Count", 1, labels),
            ("ts_inference_latency_microseconds", "Microseconds", latency_s * 1e6, labels),
            ("ts_queue_latency_microseconds", "Microseconds", queue_s * 1e6, labels),
            ("QueueTime", "Milliseconds", queue_s * 1e3, _HOST),
            ("WorkerThreadTime", "Milliseconds", overhead_s * 1e3, _HOST),
        ):
            self._log(_server_log, name, unit, value, dimensions)
        labels = {"ModelName": model, "Level": "Model"}
        self._log(_model_log, "PredictionTime", "ms", job.handler_s * 1e3, labels, job.request.id)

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
