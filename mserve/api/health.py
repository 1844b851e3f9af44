"""Probes. They need no key, and their status code carries the answer."""

from aiohttp import web

from mserve import __version__
from mserve.api import openai, operations
from mserve.api.exchange import Exchange
from mserve.api.routing import ANY, Route
from mserve.models.triton import EXTENSIONS


async def _ping(exchange: Exchange) -> web.Response:
    return exchange.json(*operations.ping(exchange.service))


async def _live(exchange: Exchange) -> web.Response:
    return exchange.json({"live": True})


async def _ready(exchange: Exchange) -> web.Response:
    ready = exchange.service.health().is_ready
    return exchange.json({"ready": ready}, 200 if ready else 503)


async def _server_metadata(exchange: Exchange) -> web.Response:
    extensions = ["kserve", *EXTENSIONS]
    return exchange.json({"name": "mserve", "version": __version__, "extensions": extensions})


async def _kserve_readiness(exchange: Exchange) -> web.Response:
    model = exchange.service.registry.find(exchange.path["model"])
    # OpenAI's clients retrieve a model from the same path, and they name themselves.
    if exchange.request.headers.get("User-Agent", "").startswith(("OpenAI/", "AsyncOpenAI/")):
        return exchange.json(openai.model_object(model.name))
    return exchange.json({"name": model.name, "ready": model.is_warm})


KSERVE_READINESS = Route("GET", "/v1/models/{model}", _kserve_readiness, "KServe v1's probe.", None)
ROUTES = [
    KSERVE_READINESS,
    Route(ANY, "/ping", _ping, "200 when the models can serve; otherwise it names them.", None),
    Route("GET", "/v2/health/live", _live, "200 for as long as the server runs.", None),
    Route("GET", "/v2/health/ready", _ready, "200 when /ping is.", None),
    Route("GET", "/v2", _server_metadata, "The server's name and version.", None),
]
