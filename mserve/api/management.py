"""The management API for models."""

import functools
import json
import logging
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any

from aiohttp import web

from mserve.api.description import describe, describe_unopened
from mserve.api.exchange import Exchange
from mserve.api.keys import Keys, Role
from mserve.api.parameters import PAGING, Parameters, require_model_api
from mserve.api.routing import ANY, Parameter, Route
from mserve.config.model_settings import MAX_WORKERS
from mserve.errors import BadRequest, ServeError, Unavailable
from mserve.models.answer import Answer
from mserve.models.manager import STOPPING, failed_to_start
from mserve.models.model import Model, ModelState
from mserve.models.sources import Origin
from mserve.wire import Kind, Request

log = logging.getLogger(__name__)

_ACCEPTED = "Processing worker updates..."
_REGISTRATION_KEYS = {
    "handler": "handlerName",
    "batch_size": "batchSize",
    "max_batch_delay": "maxBatchDelay",
    "response_timeout": "responseTimeout",
    "startup_timeout": "startupTimeout",
}

Change = Callable[[Exchange, Parameters], Coroutine[Any, Any, web.Response]]


def change(apply: Change) -> Callable[[Exchange], Awaitable[web.Response]]:
    """Makes a handler whose change runs to its end, and is saved, even if the client leaves."""

    async def apply_and_save(exchange: Exchange, parameters: Parameters) -> web.Response:
        await exchange.service.startup.opened.wait()
        response = await apply(exchange, parameters)
        await exchange.service.state.save()
        return response

    async def handler(exchange: Exchange) -> web.Response:
        parameters = await Parameters.of(exchange)
        if exchange.service.manager.stopping:
            raise Unavailable(STOPPING)
        return await exchange.service.manager.detach(apply_and_save(exchange, parameters))

    return handler


@change
async def _register(exchange: Exchange, parameters: Parameters) -> web.Response:
    require_model_api(exchange)
    if parameters.flag("s3_sse_kms", default=False):
        raise BadRequest("s3_sse_kms is not supported. Register a presigned URL instead.")
    if (parameters.text("runtime") or "python").lower() not in ("python", "python3"):
        raise BadRequest("mserve has no C++ workers, so runtime must be python.")
    url, name = parameters.required("url"), parameters.text("model_name")
    workers = parameters.count("initial_workers", MAX_WORKERS)
    synchronous = parameters.flag("synchronous", default=True)
    keys = {key: text for p, key in _REGISTRATION_KEYS.items() if (text := parameters.text(p))}

    manager = exchange.service.manager
    model = await manager.register(url, Origin.API, name, keys)
    # As in TorchServe, the archive's own count beats initial_workers.
    if model.plan.resolved.origins.get("minWorkers") == "model-config.yaml":
        model.start()
    else:
        _scale_by_hand(model, (model.settings.min_workers or 0) if workers is None else workers)
    registered = f'Model "{model.name}" Version: {model.version} registered with'
    if not model.min_workers:
        advice = "Use scale workers API to add workers for the model."
        return exchange.status(f"{registered} 0 initial workers. {advice}")
    if not synchronous:
        return exchange.status(_ACCEPTED, 202)
    await manager.start_or_roll_back(model)
    log.info("Registered %s %s", model.name, model.version)
    return exchange.status(f"{registered} {model.min_workers} initial workers")


@change
async def _scale(exchange: Exchange, parameters: Parameters) -> web.Response:
    version = exchange.path.get("version") or parameters.text("model_version")
    least = parameters.count("min_worker", MAX_WORKERS)
    least = 1 if least is None else least
    most = parameters.count("max_worker", MAX_WORKERS)
    synchronous = parameters.flag("synchronous", default=False)
    if most is not None and most < least:
        raise BadRequest("max_worker cannot be less than min_worker.")
    model = exchange.service.registry.find(exchange.path["model"], version)
    _scale_by_hand(model, least, most)
    if not synchronous:
        return exchange.status(_ACCEPTED, 202)
    if failure := await model.scaled():
        raise failed_to_start(model, failure)
    suffix = f", version: {version}" if version else ""
    return exchange.status(f"Workers scaled to {least} for model: {model.name}{suffix}")


def _scale_by_hand(model: Model, least: int, most: int | None = None) -> None:
    model.scale(least, most or least)
    model.overrides |= {"minWorkers": model.min_workers, "maxWorkers": model.max_workers}


@change
async def _set_default(exchange: Exchange, _: Parameters) -> web.Response:
    registry = exchange.service.registry
    model = registry.find(exchange.path["model"], exchange.path["version"])
    registry.defaults[model.name] = model
    return exchange.status(
        f'Default version successfully updated for model "{model.name}" to "{model.version}"'
    )


@change
async def _unregister(exchange: Exchange, _: Parameters) -> web.Response:
    require_model_api(exchange)
    name = exchange.path["model"]
    await exchange.service.manager.unregister(name, exchange.path.get("version"))
    log.info("Unregistered %s", name)
    return exchange.status(f'Model "{name}" unregistered')


async def _list(exchange: Exchange) -> web.Response:
    registry = exchange.service.registry
    urls = {name: url for name, (url, _) in registry.unopened.items()}
    urls |= {name: model.source.url for name, model in registry.defaults.items()}
    models = [{"modelName": name, "modelUrl": url} for name, url in sorted(urls.items())]
    return exchange.json(Parameters(exchange.request.query).page("models", models))


async def _describe(exchange: Exchange) -> web.Response:
    service, name, version = exchange.service, exchange.path["model"], exchange.path.get("version")
    try:
        model = await service.find(name, None if version == "all" else version)
    except Unavailable:
        return exchange.json([describe_unopened(name, *service.registry.unopened[name])])
    customized = Parameters(exchange.request.query).flag("customized", default=False)
    descriptions = []
    for each in service.registry.versions(name) if version == "all" else [model]:
        descriptions.append(describe(each, service.manager.supervisor.gpus))
        if customized and each.state is ModelState.READY:
            descriptions[-1]["customizedMetadata"] = await _ask_handler(each, exchange.id)
    return exchange.json(descriptions)


async def _ask_handler(model: Model, request_id: str) -> dict[str, Any]:
    try:
        with Answer(model, Request(request_id), Kind.DESCRIBE) as answer:
            metadata = json.loads((await answer.whole()).body)
    except ValueError:
        return {}
    except ServeError as error:
        raise ServeError(f"The handler could not describe itself. {error}", error.status) from error
    return metadata if isinstance(metadata, dict) else {}


async def _kserve_readiness(exchange: Exchange) -> web.Response:
    model = exchange.service.registry.find(exchange.path["model"])
    return exchange.json({"name": model.name, "ready": model.state is ModelState.READY})


async def _renew(keys: Keys | None, exchange: Exchange) -> web.Response:
    kind = Parameters(exchange.request.query).required("type").lower()
    if keys is None:
        raise BadRequest("There are no keys to renew, because token authorisation is off.")
    if kind not in ("inference", "management"):
        raise BadRequest(f"Parameter type must be inference or management, not {kind!r:.100}.")
    keys.renew(Role(kind))
    return exchange.respond(b"", 200, {})


_REGISTER = {
    "url": Parameter("string", "A name in the model store, or a URL that allowed_urls permits."),
    "model_name": Parameter("string", "In place of the archive's own."),
    "initial_workers": Parameter("integer", "Used unless the archive sets minWorkers."),
    "synchronous": Parameter("boolean", "Wait for the workers (the default)."),
    "handler": Parameter("string", "In place of the archive's own."),
    "batch_size": Parameter("integer", "The most requests in a batch."),
    "max_batch_delay": Parameter("integer", "The longest wait for a batch, in milliseconds."),
    "response_timeout": Parameter("integer", "The longest that a batch may take, in seconds."),
    "startup_timeout": Parameter("integer", "The longest that loading may take, in seconds."),
}
_SCALE = {
    "min_worker": Parameter("integer", "The workers to keep running. 1 by default."),
    "max_worker": Parameter("integer", "At least min_worker."),
    "synchronous": Parameter("boolean", "Wait for the workers."),
}
_DESCRIBE = {"customized": Parameter("boolean", "Add what the handler says about itself.")}
_RENEW = {"type": Parameter("string", "inference or management.")}


def routes(keys: Keys | None) -> list[Route]:
    route = functools.partial(Route, role=Role.MANAGEMENT)
    one, version = "/models/{model}", "/models/{model}/{version}"
    return [
        route("GET", "/models", _list, "List the models.", query=PAGING),
        route("POST", "/models", _register, "Register a model.", query=_REGISTER),
        route("GET", one, _describe, "Describe the default version.", query=_DESCRIBE),
        route("GET", version, _describe, "Describe one version, or `all`.", query=_DESCRIBE),
        route("PUT", one, _scale, "Scale the default version.", query=_SCALE),
        route("PUT", version, _scale, "Scale one version.", query=_SCALE),
        route("PUT", f"{version}/set-default", _set_default, "Make a version the default."),
        route("DELETE", one, _unregister, "Remove the only version, once its queue is empty."),
        route("DELETE", version, _unregister, "Remove one version, once its queue is empty."),
        route("GET", "/v1/models/{model}", _kserve_readiness, "KServe v1 readiness."),
        Route(ANY, "/token", functools.partial(_renew, keys), "Renew a key.", Role.API, _RENEW),
    ]
