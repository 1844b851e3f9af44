"""Writes the /metrics page."""

import asyncio
import itertools
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from prometheus_client import Metric, generate_latest
from prometheus_client.registry import Collector

from mserve.metrics.host import Reading
from mserve.metrics.recorder import Recorder
from mserve.metrics.tallies import Histogram, ModelTallies

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"


class WorkerFigures(NamedTuple):
    name: str
    device: str
    memory_bytes: int
    gpu_memory_bytes: int


class ModelFigures(NamedTuple):
    name: str
    version: str
    tallies: ModelTallies
    queue_depth: int
    workers: list[WorkerFigures]  # Those that are ready.


class _Series(NamedTuple):
    name: str
    kind: str
    help: str
    labels: Mapping[str, str]
    value: float | Histogram


class _Family(Collector):
    def __init__(self, series: Sequence[_Series]) -> None:
        self._series = series

    def collect(self) -> Iterator[Metric]:
        first = self._series[0]
        metric = Metric(first.name, first.help, first.kind)
        for name, _, _, labels, value in self._series:
            if not isinstance(value, Histogram):
                metric.add_sample(name, dict(labels), value)
                continue
            bounds = [*(str(float(bound)) for bound in value.bounds), "+Inf"]
            for bound, count in zip(bounds, itertools.accumulate(value.counts), strict=True):
                metric.add_sample(f"{name}_bucket", {**labels, "le": bound}, count)
            metric.add_sample(f"{name}_sum", dict(labels), value.total)
            metric.add_sample(f"{name}_count", dict(labels), sum(value.counts))
        yield metric

    def text(self) -> bytes:
        name, kind, *_ = self._series[0]
        # The library adds "_total" to a counter's HELP and TYPE lines, but these names are fixed.
        misnamed = 2 if kind == "counter" else 0
        return generate_latest(self).replace(
            f"{name}_total ".encode(), f"{name} ".encode(), misnamed
        )


async def render(
    recorder: Recorder,
    models: Iterable[ModelFigures],
    host: Iterable[Reading],
    only: Collection[str] = (),
) -> bytes:
    for hand_in in recorder.before_reading:
        hand_in()
    families: dict[str, list[_Series]] = {}
    for series in itertools.chain(_torchserve_series(recorder, host), _own_series(models)):
        families.setdefault(series.name, []).append(series)
    taken = set(families)
    for series in _handler_series(recorder):
        if series.name not in taken:  # A name that appeared twice would spoil the page.
            families.setdefault(series.name, []).append(series)
    # Formatting takes 40 ms for a hundred models, so it is done apart, on figures that stand still.
    wanted = [
        _Family([*map(_frozen, s)]) for name, s in families.items() if not only or name in only
    ]
    return await asyncio.to_thread(b"".join, map(_Family.text, wanted))


def _frozen(series: _Series) -> _Series:
    value = series.value
    return series._replace(value=value.copy()) if isinstance(value, Histogram) else series


def _torchserve_series(recorder: Recorder, readings: Iterable[Reading]) -> Iterator[_Series]:
    for (model, version), traffic in recorder.traffic.items():
        labels = {"model_name": model, "model_version": version, "hostname": recorder.hostname}
        for name, text, value in (
            ("ts_inference_requests_total", "Requests.", traffic.requests),
            ("ts_inference_latency_microseconds", "Time to answer.", traffic.latency_s * 1e6),
            ("ts_queue_latency_microseconds", "Time spent queued.", traffic.queue_s * 1e6),
        ):
            yield _Series(name, "counter", text, labels, value)

    host = {"Level": "Host", "Hostname": recorder.hostname}
    for n in (2, 4, 5):
        yield _Series(f"Requests{n}XX", "counter", "Replies.", host, recorder.replies[n])
    for name, text, seconds in (
        ("QueueTime", "The last request's time in the queue, in ms.", recorder.queue_s),
        ("WorkerThreadTime", "Its time to and from the worker, in ms.", recorder.overhead_s),
    ):
        yield _Series(name, "gauge", text, host, seconds * 1e3)
    for name, unit, value, more in readings:
        yield _Series(name, "gauge", f"{unit}.", host | more, value)
    for workers in recorder.load_s.values():
        for worker, seconds in workers.items():
            labels = host | {"WorkerName": worker}
            yield _Series("WorkerLoadTime", "gauge", "Time to load, in ms.", labels, seconds * 1e3)
    for model, seconds in recorder.prediction_s.items():
        labels = {"ModelName": model, "Level": "Model", "Hostname": recorder.hostname}
        yield _Series("PredictionTime", "gauge", "The last batch, in ms.", labels, seconds * 1e3)


def _own_series(models: Iterable[ModelFigures]) -> Iterator[_Series]:
    for model in models:
        labels, tallies = {"model_name": model.name, "model_version": model.version}, model.tallies
        rows: list[tuple[str, str, str, float | Histogram]] = [
            ("request_seconds", "histogram", "From arrival to answer.", tallies.latency_s),
            ("queue_seconds", "histogram", "From arrival to a worker.", tallies.queue_s),
            ("handler_seconds", "histogram", "Time in the worker, by batch.", tallies.handler_s),
            ("batch_size", "histogram", "Requests in each batch.", tallies.batch_size),
            ("queue_depth", "gauge", "Requests that wait for a worker.", model.queue_depth),
            ("workers_ready", "gauge", "Workers that can serve.", len(model.workers)),
            ("worker_restarts_total", "counter", "Workers that died or hung.", tallies.restarts),
            ("retries_total", "counter", "Requests that were run again.", tallies.retries),
            ("failures_total", "counter", "Requests that ended with a 5xx.", tallies.failures),
            ("refused_total", "counter", "Requests that met a full queue.", tallies.refused),
        ]
        for name, kind, text, value in rows:
            yield _Series(f"mserve_{name}", kind, text, labels, value)
        for worker, device, memory, gpu_memory in model.workers:
            where = labels | {"worker": worker, "device": device}
            yield _Series("mserve_worker_memory_bytes", "gauge", "Resident.", where, memory)
            if gpu_memory:
                yield _Series(
                    "mserve_worker_gpu_memory_bytes", "gauge", "On GPUs.", where, gpu_memory
                )


def _handler_series(recorder: Recorder) -> Iterator[_Series]:
    for name, family in recorder.handlers.families.items():
        host = {"Hostname": recorder.hostname} if family.names_host else {}
        for labels, value in family.series.items():
            yield _Series(
                name,
                family.kind,
                family.description,
                dict(labels) | host,
                value,
            )
