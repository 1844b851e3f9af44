"""The Open Inference Protocol over HTTP, with Triton's extensions to it."""

from collections.abc import Mapping
from typing import Any

import msgspec
from aiohttp import web

from mserve.api import inference
from mserve.api.exchange import Exchange
from mserve.api.keys import Role
from mserve.api.open_inference_body import read_request, write_response
from mserve.api.routing import ANY, Finish, Route
from mserve.errors import BadRequest
from mserve.models.model import Model
from mserve.models.triton import repository, service
from mserve.models.triton.json_form import HEADER_LENGTH
from mserve.wire import Kind, Reply, Request
from mserve_handlers.triton import messages


class _Control(msgspec.Struct):
    """The body of a repository route."""

    ready: bool = False
    parameters: dict[str, Any] = {}


async def _model(exchange: Exchange) -> Model:
    name, version = exchange.path["model"], exchange.path.get("version")
    return await service.described(exchange.service.registry, name, version)


def _as_tensors(model: Model, request: Request, headers: Mapping[str, str]) -> Finish | None:
    if model.plan.tensors is None:
        return None  # A TorchServe handler reads the protocol through its envelope.
    infer = read_request(request.body or b"", headers.get(HEADER_LENGTH.lower()))
    request.body, request.content_type = service.encode(infer), messages.CONTENT_TYPE
    own_id = infer.id

    def finish(reply: Reply) -> None:
        response = messages.decode_response(reply.body)
        reply.body, reply.headers = write_response(response, own_id, model.name, model.version)

    return finish


async def _infer(exchange: Exchange) -> web.StreamResponse:
    request = await inference.read_request(exchange)
    return await inference.run_model(exchange, request, Kind.PREDICT, _as_tensors)


async def _metadata(exchange: Exchange) -> web.Response:
    model, version = await _model(exchange), exchange.path.get("version")
    return exchange.json(service.metadata(exchange.service.registry, model, version))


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


async def _index(exchange: Exchange) -> web.Response:
    rows = await repository.index(exchange.service, only_ready=(await _control(exchange)).ready)
    return exchange.json([{k: v for k, v in row._asdict().items() if v} for row in rows])


async def _load(exchange: Exchange) -> web.Response:
    parameters = (await _control(exchange)).parameters
    await repository.load(exchange.service, exchange.path["model"], parameters)
    return exchange.json({})


async def _unload(exchange: Exchange) -> web.Response:
    with_steps = bool((await _control(exchange)).parameters.get("unload_dependents"))
    await repository.unload(exchange.service, exchange.path["model"], with_steps=with_steps)
    return exchange.json({})


_MODEL, _VERSION = "/v2/models/{model}", "/v2/models/{model}/versions/{version}"
_STORED = "/v2/repository/models/{model}"

INFER_ROUTES = [
    Route(
        ANY,
        f"{path}/infer",
        _infer,
        summary,
        Role.INFERENCE,
        takes_input=True,
        express=True,
        translate=_as_tensors,
    )
    for path, summary in ((_MODEL, "Infer."), (_VERSION, "Infer with one version."))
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
