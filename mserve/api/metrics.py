"""The page that Prometheus scrapes."""

import asyncio

from aiohttp import web

from mserve.api.exchange import Exchange
from mserve.api.routing import Parameter, Route


async def _metrics(exchange: Exchange) -> web.Response:
    from mserve.metrics import exposition  # prometheus_client would slow every start.

    service = exchange.service
    probes = service.recorder.host
    host = await asyncio.to_thread(probes.read) if probes else []
    gpus = service.manager.supervisor.gpus
    models = []
    for model in service.registry:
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
