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
    models = [
        exposition.ModelFigures(
            m.name, m.version, m.dispatcher.tallies, m.dispatcher.waiting, len(m.pool.ready)
        )
        for m in service.registry
    ]
    only = exchange.request.query.getall("name[]", [])
    page = exposition.render(service.recorder, models, host, only)
    return exchange.respond(page, 200, {"Content-Type": exposition.CONTENT_TYPE})


_FILTER = {"name[]": Parameter("string", "Show only this metric. It may be repeated.")}

ROUTES = [Route("GET", "/metrics", _metrics, "Prometheus metrics.", None, _FILTER)]
