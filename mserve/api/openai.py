"""OpenAI's routes, which name the model in the body. The model's handler reads the rest."""

import functools

import msgspec
from aiohttp import web

from mserve.api.exchange import Exchange
from mserve.api.inference import read_request, run_model
from mserve.api.keys import Role
from mserve.api.routing import Route
from mserve.errors import BadRequest, ModelNotFound, ServeError, VersionNotFound
from mserve.models.service import Service
from mserve.wire import Kind

_PLACEHOLDER = "dummy"  # What huggingface_hub's client sends when it was given no model.


class _Addressed(msgspec.Struct):
    """Decoding into this skips every other field without building it."""

    model: str | None = None


def model_object(name: str) -> dict[str, object]:
    return {"id": name, "object": "model", "created": 0, "owned_by": "mserve"}


async def _list_models(exchange: Exchange) -> web.StreamResponse:
    registry = exchange.service.registry
    names = sorted(registry.defaults)
    versions = [
        f"{name}:{model.version}"
        for name in names
        if len(registry.versions(name)) > 1
        for model in registry.versions(name)
    ]
    data = [model_object(name) for name in names + versions]
    # "models" is for KServe v1 clients, which list models at the same path.
    return exchange.json({"object": "list", "data": data, "models": names})


async def _forward(url_path: str, exchange: Exchange) -> web.StreamResponse:
    try:
        request = await read_request(exchange)
        request.url_path = url_path
        if "model" not in exchange.path:
            wanted = await _choose(_model_in(request.body or b""), exchange.service)
            exchange.path["model"], _, version = wanted.partition(":")
            if version:
                exchange.path["version"] = version
        return await run_model(exchange, request, Kind.PREDICT)
    except ServeError as error:
        return _error(exchange, error)


def _model_in(body: bytes | bytearray) -> str:
    try:
        addressed = msgspec.json.decode(body.removeprefix(b"\xef\xbb\xbf"), type=_Addressed)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise BadRequest(
            f'The body must be a JSON object in UTF-8, such as {{"model": "NAME", ...}}. {error}'
        ) from error
    return (addressed.model or "").strip()


async def _choose(wanted: str, service: Service) -> str:
    if wanted and wanted != _PLACEHOLDER:
        return wanted
    await service.startup.opened.wait()
    names = sorted({*service.registry.defaults, *service.registry.unopened})
    if wanted in names:
        return wanted
    if not names:
        raise ModelNotFound("No model is registered. Start the server with --models.")
    if len(names) > 1:
        raise BadRequest(f'The request has no "model". Give one of: {", ".join(names)}.')
    return names[0]


def _error(exchange: Exchange, error: ServeError) -> web.Response:
    is_missing = isinstance(error, ModelNotFound | VersionNotFound)
    fields = {
        "message": str(error),
        "type": "invalid_request_error" if error.status < 500 else "server_error",
        "param": "model" if is_missing else None,
        "code": "model_not_found" if is_missing else None,
    }
    return exchange.json({"error": fields}, error.status)


def _route(url_path: str, summary: str, prefix: str = "") -> Route:
    forward = functools.partial(_forward, url_path)
    return Route("POST", f"{prefix}/{url_path}", forward, summary, Role.INFERENCE, takes_input=True)


# These go before the inference routes, which would take the "v1" after a model for its version.
ROUTES = [
    _route("v1/chat/completions", "Chat, as huggingface_hub asks for it.", "/predictions/{model}"),
    Route("GET", "/v1/models", _list_models, "List the models, as OpenAI does.", Role.INFERENCE),
    _route("v1/completions", "OpenAI text completion."),
    _route("v1/chat/completions", "OpenAI chat completion."),
    _route("v1/embeddings", "OpenAI embeddings."),
    _route("v1/rerank", "Rank documents by their relevance to a query."),
]
