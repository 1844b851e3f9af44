"""The page that Prometheus scrapes."""

import asyncio
import importlib

from aiohttp import web

from mserve.api.exchange import Exchange
from mserve.api.routing import Parameter, Route


async def _metrics(exchange: Exchange) -> web.Response:
    # prometheus_client would slow every start, and its import would hold up the event loop.
    await asyncio.to_thread(importlib.import_module, "prometheus_client")
    from mserve.metrics import exposition

    service = exchange.service
    probes = service.recorder.host
    host = await asyncio.to_thread(probes.read) if probes else []
    gpus = service.manager.supervisor.gpus
    models = []
    for model in list(service.registry):
        await asyncio.sleep(0)  # Each worker's memory is read from the kernel.
        workers = [
            exposition.WorkerFigures(w.name, w.device, w.memory_bytes, w.gpu_memory_bytes(gpus))
            for w in model.pool.ready
        ]
        tallies, waiting = model.dispatcher.tallies, model.dispatcher.waiting
        models.append(exposition.ModelFigures(model.name, model.version, tallies, waiting, workers))
    only = exchange.request.query.getall("name[]", [])
    page = await exposition.render(service.recorder, models, host, only)
    return exchange.respond(page, 200, {"Content-Type": exposition.CONTENT_TYPE})


_FILTER = {"name[]": Parameter("string", "Show only this metric. It may be repeated.")}

ROUTES = [Route("GET", "/metrics", _metrics, "Prometheus metrics.", None, _FILTER)]
