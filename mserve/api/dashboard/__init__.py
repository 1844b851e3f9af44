"""The dashboard: its public files, and the routes by which its page runs a model."""

import functools
from collections.abc import Mapping
from importlib import resources
from pathlib import PurePath

from aiohttp import web

from mserve.api.exchange import Exchange
from mserve.api.inference import read_request, run_model
from mserve.api.keys import Role
from mserve.api.routing import Finish, Route
from mserve.errors import BadRequest, RouteNotFound
from mserve.models.model import Model
from mserve.models.triton.service import from_json
from mserve.wire import Kind, Request

_MEDIA_TYPES = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
}
# Trusted Types make the browser itself refuse to parse any string as HTML.
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' blob:; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'"
)
_GUARDS = {"Content-Security-Policy": _POLICY, "X-Content-Type-Options": "nosniff"}


@functools.cache
def _files() -> dict[str, bytes]:
    folder = resources.files(__name__) / "static"
    return {f.name: f.read_bytes() for f in folder.iterdir() if _media_type(f.name)}


def _media_type(name: str) -> str | None:
    return _MEDIA_TYPES.get(PurePath(name).suffix)


async def _file(exchange: Exchange) -> web.Response:
    name = exchange.path.get("file", "index.html")
    if name not in _files():
        raise RouteNotFound(f"The dashboard has no file {name!r:.100}.")
    headers = {"Content-Type": f"{_media_type(name)}; charset=utf-8", **_GUARDS}
    return exchange.respond(_files()[name], 200, headers)


async def _page(exchange: Exchange) -> web.Response:
    # Its links are relative, so that it works under a proxy's prefix. A slash would shift them.
    if exchange.request.path.endswith("/"):
        return exchange.respond(b"", 302, {"Location": "../dashboard"})
    return await _file(exchange)


def _as_tensors(kind: Kind, model: Model, request: Request, _: Mapping[str, str]) -> Finish | None:
    if kind is Kind.EXPLAIN and model.plan.tensors:
        raise BadRequest(f'Model "{model.name}" takes tensors, and has no explanations.')
    return from_json(model, request)


async def _run(kind: Kind, exchange: Exchange) -> web.StreamResponse:
    request = await read_request(exchange)
    # A handler sees the request's headers, and has no business with the management key.
    request.headers = [pair for pair in request.headers if pair[0].lower() != b"authorization"]
    exchange.headers |= _GUARDS
    return await run_model(exchange, request, kind, functools.partial(_as_tensors, kind))


def _run_route(prefix: str, kind: Kind) -> Route:
    path, handler = f"/dashboard/{prefix}/{{model}}/{{version}}", functools.partial(_run, kind)
    summary = f"As /{prefix}, for the dashboard's page."
    return Route("POST", path, handler, summary, Role.MANAGEMENT, takes_input=True)


ROUTES = [
    Route("GET", "/dashboard", _page, "The dashboard's page, which holds no data.", role=None),
    Route("GET", "/dashboard/static/{file}", _file, "Its scripts and styles.", role=None),
    _run_route("predictions", Kind.PREDICT),
    _run_route("explanations", Kind.EXPLAIN),
]
