"""The Open Inference Protocol over HTTP, with Triton's extensions to it."""

import functools
from collections.abc import Awaitable, Callable
from typing import Any

import msgspec
from aiohttp import web

from mserve.api import inference
from mserve.api.exchange import Exchange
from mserve.api.keys import Role
from mserve.api.open_inference_body import HEADER_LENGTH, read_request, write_response
from mserve.api.routing import ANY, Route
from mserve.errors import BadRequest, ServeError
from mserve.models.model import Model
from mserve.models.triton import repository, service
from mserve.wire import Kind

Handler = Callable[[Exchange], Awaitable[web.StreamResponse]]


class _Control(msgspec.Struct):
    """The body of a repository route."""

    ready: bool = False
    parameters: dict[str, Any] = {}


def _error(exchange: Exchange, error: ServeError) -> web.Response:
    """The protocol's clients read `error`, and TorchServe's read the rest."""
    fields = {"error": str(error), "code": error.status, "type": error.type, "message": str(error)}
    return exchange.json(fields, error.status)


def _with_error_objects(handle: Handler) -> Handler:
    @functools.wraps(handle)
    async def handler(exchange: Exchange) -> web.StreamResponse:
        try:
            return await handle(exchange)
        except ServeError as error:
            return _error(exchange, error)

    return handler


async def _model(exchange: Exchange) -> Model:
    return await exchange.service.find(exchange.path["model"], exchange.path.get("version"))


async def _infer(exchange: Exchange) -> web.StreamResponse:
    try:
        plain = await inference.read_request(exchange)
        model = await _model(exchange)
        if model.plan.tensors:
            request = read_request(plain.body or b"", exchange.request.headers.get(HEADER_LENGTH))
            response = await service.infer(
                model, request, exchange.id, exchange.path.get("version")
            )
            body, headers = write_response(response, request.id, model.name, model.version)
            return exchange.respond(body, 200, headers)
    except ServeError as error:
        return _error(exchange, error)
    return await inference.run_model(exchange, plain, Kind.PREDICT)


@_with_error_objects
async def _metadata(exchange: Exchange) -> web.Response:
    model, version = await _model(exchange), exchange.path.get("version")
    return exchange.json(service.metadata(exchange.service.registry, model, version))


@_with_error_objects
async def _config(exchange: Exchange) -> web.Response:
    return exchange.json(service.config(await _model(exchange)))


async def _ready(exchange: Exchange) -> web.Response:
    name = exchange.path["model"]
    ready = service.is_ready(exchange.service.registry, name, exchange.path.get("version"))
    return exchange.json({"name": name, "ready": ready}, 200 if ready else 400)


async def _control(exchange: Exchange) -> _Control:
    try:
        return msgspec.json.decode((await exchange.body()).strip() or b"{}", type=_Control)
    except (ValueError, RecursionError) as error:
        raise BadRequest(f"The body must be empty or a JSON object: {error}") from error


@_with_error_objects
async def _index(exchange: Exchange) -> web.Response:
    rows = await repository.index(exchange.service, only_ready=(await _control(exchange)).ready)
    return exchange.json([{k: v for k, v in row._asdict().items() if v} for row in rows])


@_with_error_objects
async def _load(exchange: Exchange) -> web.Response:
    parameters = (await _control(exchange)).parameters
    await repository.load(exchange.service, exchange.path["model"], parameters)
    return exchange.json({})


@_with_error_objects
async def _unload(exchange: Exchange) -> web.Response:
    with_steps = bool((await _control(exchange)).parameters.get("unload_dependents"))
    await repository.unload(exchange.service, exchange.path["model"], with_steps=with_steps)
    return exchange.json({})


_MODEL, _VERSION = "/v2/models/{model}", "/v2/models/{model}/versions/{version}"
_STORED = "/v2/repository/models/{model}"

# These go ahead of the routes for TorchServe's handlers, to which they fall back.
INFER_ROUTES = [
    Route(ANY, f"{_MODEL}/infer", _infer, "Infer.", Role.INFERENCE, takes_input=True),
    Route(ANY, f"{_VERSION}/infer", _infer, "With one version.", Role.INFERENCE, takes_input=True),
]
ROUTES = [
    Route("GET", _MODEL, _metadata, "A model's inputs, outputs and versions.", Role.INFERENCE),
    Route("GET", _VERSION, _metadata, "One version's inputs and outputs.", Role.INFERENCE),
    Route("GET", f"{_MODEL}/config", _config, "The completed config.pbtxt.", Role.INFERENCE),
    Route("GET", f"{_VERSION}/config", _config, "One version's config.", Role.INFERENCE),
    Route("GET", f"{_MODEL}/ready", _ready, "200 if the model can serve.", None),
    Route("GET", f"{_VERSION}/ready", _ready, "200 if the version can serve.", None),
    Route("POST", "/v2/repository/index", _index, "Each model's state.", Role.MANAGEMENT),
    Route("POST", f"{_STORED}/load", _load, "Load or reload a model.", Role.MANAGEMENT),
    Route("POST", f"{_STORED}/unload", _unload, "Unload a model.", Role.MANAGEMENT),
]
