"""Describes a listener's routes as an OpenAPI document."""

import functools
import re
from collections.abc import Sequence
from typing import Any

from aiohttp import web

from mserve import __version__
from mserve.api.exchange import Exchange
from mserve.api.routing import ANY, PLACEHOLDER, Route

_ERROR = {
    "type": "object",
    "required": ["code", "type", "message"],
    "properties": {
        "code": {"type": "integer"},
        "type": {"type": "string"},
        "message": {"type": "string", "description": "What failed, and what to do about it."},
    },
}
_BINARY = {"type": "string", "format": "binary"}
_INPUT = {
    "description": "The handler gets JSON parsed, text as a string, forms by field, else bytes.",
    "content": {
        "application/json": {"schema": {}},
        "text/plain": {"schema": {"type": "string"}},
        "multipart/form-data": {"schema": {"type": "object", "properties": {"data": _BINARY}}},
        "application/octet-stream": {"schema": _BINARY},
    },
}


def route_for(routes: Sequence[Route]) -> Route:
    described = functools.cache(lambda: document(routes))

    async def describe(exchange: Exchange) -> web.Response:
        return exchange.json(described())

    return Route(ANY, "/api-description", describe, "This document.", role=None)


def document(routes: Sequence[Route]) -> dict[str, Any]:
    paths: dict[str, dict[str, Any]] = {}
    for route in routes:
        method = ("post" if route.takes_input else "get") if route.method == ANY else route.method
        operations = paths.setdefault(route.path.replace("*", ""), {})
        operations.setdefault(method.lower(), _operation(method.lower(), route))
    return {
        "openapi": "3.0.3",
        "info": {"title": "mserve", "version": __version__},
        "paths": paths,
        "components": {
            "schemas": {"Error": _ERROR},
            "securitySchemes": {"key": {"type": "http", "scheme": "bearer"}},
        },
    }


def _operation(method: str, route: Route) -> dict[str, Any]:
    in_path = [
        {"name": name, "in": "path", "required": True, "schema": {"type": "string"}}
        for name, _ in PLACEHOLDER.findall(route.path)
    ]
    in_query = [
        {"name": name, "in": "query", "description": p.description, "schema": {"type": p.type}}
        for name, p in route.query.items()
    ]
    error = {"application/json": {"schema": {"$ref": "#/components/schemas/Error"}}}
    operation: dict[str, Any] = {
        "operationId": "_".join([method, *re.findall(r"\w+", route.path)]),
        "summary": route.summary,
        "parameters": [*in_path, *in_query],
        "responses": {
            "2XX": {"description": "Success.", "content": {"*/*": {"schema": {}}}},
            "default": {"description": "Failure.", "content": error},
        },
    }
    if route.role:
        operation["security"] = [{"key": []}]
        operation["description"] = f"Needs the {route.role.value} key, unless tokens are off."
    if route.takes_input:
        operation["requestBody"] = _INPUT
    return operation
