"""The REST routes that manage models."""

import functools
from collections.abc import Awaitable, Callable

from aiohttp import web

from mserve.api import health, operations
from mserve.api.exchange import Exchange
from mserve.api.keys import Keys, Role
from mserve.api.operations import Status
from mserve.api.parameters import PAGING, Parameters
from mserve.api.routing import ANY, Parameter, Route
from mserve.errors import BadRequest

Change = Callable[[Exchange, Parameters], Awaitable[Status]]


def change(apply: Change) -> Callable[[Exchange], Awaitable[web.Response]]:
    """Makes a handler whose change runs to its end, and is saved, even if the client leaves."""

    async def handler(exchange: Exchange) -> web.Response:
        parameters = await Parameters.of(exchange)
        status = await exchange.service.change(lambda: apply(exchange, parameters))
        parameters.warn_of_unused(f"{exchange.request.method} {exchange.request.rel_url.raw_path}")
        return exchange.status(*status)

    return handler


@change
async def _register(exchange: Exchange, parameters: Parameters) -> Status:
    return await operations.register(exchange.service, parameters)


@change
async def _scale(exchange: Exchange, parameters: Parameters) -> Status:
    version = exchange.path.get("version") or parameters.text("model_version")
    return await operations.scale(exchange.service, exchange.path["model"], version, parameters)


@change
async def _set_default(exchange: Exchange, _: Parameters) -> Status:
    path = exchange.path
    return await operations.set_default(exchange.service, path["model"], path["version"])


@change
async def _share_traffic(exchange: Exchange, parameters: Parameters) -> Status:
    name, version = exchange.path["model"], exchange.path["version"]
    return await operations.share_traffic(exchange.service, name, version, parameters)


@change
async def _unregister(exchange: Exchange, _: Parameters) -> Status:
    path = exchange.path
    return await operations.unregister(exchange.service, path["model"], path.get("version"))


async def _list(exchange: Exchange) -> web.Response:
    parameters = Parameters(exchange.request.query)
    return exchange.json(operations.list_models(exchange.service, parameters))


async def _describe(exchange: Exchange) -> web.Response:
    name, version = exchange.path["model"], exchange.path.get("version")
    parameters = Parameters(exchange.request.query)
    return exchange.json(
        await operations.describe_models(exchange.service, name, version, parameters, exchange.id)
    )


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
_SHARE = {"share": Parameter("integer", "A percentage of the requests that name no version.")}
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
        route("PUT", f"{version}/traffic", _share_traffic, "Try a version out.", query=_SHARE),
        route("DELETE", one, _unregister, "Remove the only version, once its queue is empty."),
        route("DELETE", version, _unregister, "Remove one version, once its queue is empty."),
        health.KSERVE_READINESS,
        Route(ANY, "/token", functools.partial(_renew, keys), "Renew a key.", Role.API, _RENEW),
    ]
