"""Routes, described once for the router, for authorisation and for the OpenAPI document."""

import re
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from urllib.parse import unquote

from aiohttp import web

from mserve.api.exchange import Exchange
from mserve.api.keys import Role
from mserve.errors import MethodNotAllowed, RouteNotFound
from mserve.models.model import Model
from mserve.wire import Reply, Request

ANY = "*"
PLACEHOLDER = re.compile(r"\{(\w+)(\*?)\}")  # With a star it may span slashes.

# Rewrites a request for its model, given its headers, and returns what rewrites the reply.
Finish = Callable[[Reply], None]
Translate = Callable[[Model, Request, Mapping[str, str]], Finish | None]


@dataclass(frozen=True)
class Parameter:
    type: str
    description: str


@dataclass(frozen=True)
class Route:
    method: str
    path: str
    handler: Callable[[Exchange], Awaitable[web.StreamResponse]]
    summary: str
    role: Role | None  # Whose key it needs.
    query: Mapping[str, Parameter] = field(default_factory=dict)
    takes_input: bool = False
    # Its handler does no more than `inference.run_model`, so the express lane may stand in for it.
    express: bool = False
    translate: Translate | None = None


class Router:
    """The first match wins, so the busiest routes come first."""

    def __init__(self, routes: Sequence[Route]) -> None:
        self._routes = [(_pattern(route.path).fullmatch, route) for route in routes]

    def resolve(self, method: str, raw_path: str) -> tuple[Route, dict[str, str]]:
        path = raw_path.rstrip("/")
        if "%" in path:  # Some clients escape the colon of KServe's routes.
            path = re.sub("(?i)%3A(?=predict$|explain$)", ":", path)
        path_exists = False
        for matches, route in self._routes:
            if match := matches(path):
                if route.method in (ANY, "GET" if method == "HEAD" else method):
                    values = match.groupdict()
                    return route, {
                        k: unquote(v) for k, v in values.items()
                    } if "%" in path else values
                path_exists = True
        if path_exists or not path:
            raise MethodNotAllowed("Requested method is not allowed, please refer to API document.")
        raise RouteNotFound("Requested resource is not found, please refer to API document.")


def _pattern(path: str) -> re.Pattern[str]:
    return re.compile(PLACEHOLDER.sub(lambda m: f"(?P<{m[1]}>{'.' if m[2] else '[^/]'}+)", path))
