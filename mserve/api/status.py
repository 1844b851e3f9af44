"""What the server is doing, for `mserve status` and the dashboard.

Counts only ever grow. A client takes rates and latencies from the difference of two snapshots, so
the server keeps no history and does no work while nobody watches.
"""

import asyncio
import contextlib
import functools
import time
from typing import Any

import msgspec
from aiohttp import web

from mserve import __version__
from mserve.api.description import describe
from mserve.api.exchange import Exchange
from mserve.api.keys import Keys, Role, iso
from mserve.api.parameters import Parameters
from mserve.api.routing import Parameter, Route
from mserve.errors import InvalidKey
from mserve.gpus import Gpus
from mserve.metrics.tallies import BATCH_SIZES, SECONDS, Histogram
from mserve.models.model import Model, ModelState
from mserve.models.service import Service

_INTERVAL_S = 1.0
# Without the second, nginx would hold the lines back.
_STREAM_HEADERS = {"Content-Type": "application/x-ndjson", "X-Accel-Buffering": "no"}
_QUERY = {
    "watch": Parameter("boolean", "Send a snapshot every second, each on one line."),
    "describe": Parameter("string", "A model whose versions get their whole `description` too."),
}


def routes(keys: Keys | None) -> list[Route]:
    handler = functools.partial(_status, keys)
    summary = "The state, workers and counts of every model."
    return [Route("GET", "/status", handler, summary, Role.MANAGEMENT, _QUERY)]


async def _status(keys: Keys | None, exchange: Exchange) -> web.StreamResponse:
    request, service = exchange.request, exchange.service
    parameters = Parameters(request.query)
    described = parameters.text("describe")
    if not parameters.flag("watch", default=False) or request.method == "HEAD":
        body = await _snapshot(service, described)
        return exchange.respond(body, 200, {"Content-Type": "application/json"})

    # One long reply costs the access log one line, where polling would cost it one a second.
    response = web.StreamResponse(headers=exchange.headers | _STREAM_HEADERS)
    await response.prepare(request)
    with contextlib.suppress(InvalidKey):  # The stream must not outlive its key.
        while True:
            await response.write(await _snapshot(service, described))
            if service.manager.stopping:
                break
            await asyncio.sleep(_INTERVAL_S)
            if keys:
                keys.check(Role.MANAGEMENT, request.headers["Authorization"])
    return response


async def _snapshot(service: Service, described: str | None) -> bytes:
    registry, gpus = service.registry, service.manager.supervisor.gpus
    devices = await asyncio.to_thread(_gpus, gpus) if gpus else []
    models = []
    for model in registry:
        models.append(_model(model, is_default=registry.defaults[model.name] is model))
        if model.name == described:  # For one alone: it measures processes, and holds a traceback.
            models[-1]["description"] = describe(model, gpus)
    health = service.health()
    snapshot = {
        "version": __version__,
        "host": service.recorder.hostname,
        "clock": time.monotonic(),
        "ready": health.is_ready,
        "stopping": health.stopping,
        "bounds": {"seconds": SECONDS, "batchSize": BATCH_SIZES},
        "gpus": devices,
        "models": models + _unopened(service),
    }
    return msgspec.json.encode(snapshot) + b"\n"


def _model(model: Model, *, is_default: bool) -> dict[str, Any]:
    tallies, failure = model.dispatcher.tallies, model.last_failure
    return {
        "name": model.name,
        "version": model.version,
        "state": model.state.name,
        "isDefault": is_default,
        "trafficShare": model.traffic_share,
        "minWorkers": model.min_workers,
        "maxWorkers": model.max_workers,
        "targetWorkers": model.pool.target,
        "workers": [{"status": w.state.name, "device": w.device} for w in model.pool.workers],
        "queue": model.dispatcher.waiting,
        "counts": {
            "requests": sum(tallies.latency_s.counts),
            "failures": tallies.failures,
            "refused": tallies.refused,
            "retries": tallies.retries,
            "restarts": tallies.restarts,
        },
        "histograms": {
            "requestSeconds": _histogram(tallies.latency_s),
            "queueSeconds": _histogram(tallies.queue_s),
            "handlerSeconds": _histogram(tallies.handler_s),
            "batchSize": _histogram(tallies.batch_size),
        },
        "lastFailure": failure and {"time": iso(failure.at), "summary": failure.diagnosis.summary},
    }


def _unopened(service: Service) -> list[dict[str, Any]]:
    """Start-up models that have no version, workers or counts, because they cannot be read."""
    return [
        {"name": name, "state": ModelState.FAILED.name, "lastFailure": {"summary": reason}}
        for name, (_, reason) in service.registry.unopened.items()
    ]


def _histogram(histogram: Histogram) -> dict[str, Any]:
    return {"counts": histogram.counts, "sum": histogram.total}


def _gpus(gpus: Gpus) -> list[dict[str, Any]]:
    return [
        {
            "device": f"cuda:{gpu_id}",
            "busyPercent": usage.utilisation_percent,
            "usedBytes": usage.used_bytes,
            "totalBytes": usage.total_bytes,
        }
        for gpu_id in range(len(gpus))
        if (usage := gpus.usage(gpu_id))
    ]
