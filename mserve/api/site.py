"""What every HTTP request passes through: routing, authorisation, errors and logging."""

import asyncio
import logging
import time
import uuid
from collections.abc import Sequence

from aiohttp import web

from mserve.api import openapi
from mserve.api.access_log import AccessLog
from mserve.api.exchange import Exchange
from mserve.api.keys import Keys, Role
from mserve.api.routing import Route, Router
from mserve.config.settings import Settings
from mserve.errors import Forbidden, ServeError
from mserve.models.service import Service

log = logging.getLogger(__name__)

_CLIENT_LEFT = 499  # As nginx logs it.


class Site:
    """The routes of one listener."""

    def __init__(
        self, routes: Sequence[Route], service: Service, keys: Keys | None, access_log: AccessLog
    ) -> None:
        self._describe = openapi.route_for(routes)
        self._router = Router([*routes, self._describe])
        self._service = service
        self._keys = keys
        self._access_log = access_log
        self._headers = _standard_headers(service.settings)

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        began, request_id = time.monotonic(), str(uuid.uuid4())
        headers = {**self._headers, "x-request-id": request_id}
        exchange = Exchange(self._service, request, request_id, headers)
        try:
            route = self._describe  # OPTIONS needs no key, since a CORS preflight has none.
            if request.method != "OPTIONS":
                route, exchange.path = self._router.resolve(
                    request.method, request.rel_url.raw_path
                )
            if route.role:
                self._authorise(route.role, request)
            response = await route.handler(exchange)
        except ServeError as error:
            response = exchange.error(error)
        except (asyncio.CancelledError, ConnectionError):
            self._access_log.add(request, _CLIENT_LEFT, time.monotonic() - began, request_id)
            raise
        except Exception as error:
            log.exception("Request %s met a fault in mserve itself.", request_id)
            fault = f"mserve itself failed, with {type(error).__name__}. The log has the details."
            response = exchange.error(ServeError(fault))
        self._service.recorder.replied(response.status)
        self._access_log.add(request, response.status, time.monotonic() - began, request_id)
        return response

    def _authorise(self, role: Role, request: web.BaseRequest) -> None:
        if self._keys:
            self._keys.check(role, request.headers.get("Authorization", ""))
        # Any web page can make its visitor's browser send a request to a port on their machine.
        if role is Role.MANAGEMENT and request.method != "GET" and "Origin" in request.headers:
            origin, allowed = request.headers["Origin"], self._service.settings.cors_allowed_origin
            if allowed not in (origin, "*") and origin.partition("://")[2] != request.host:
                raise Forbidden(
                    f"A page from {origin} may not change this server. "
                    "To allow it, set cors_allowed_origin."
                )


def _standard_headers(settings: Settings) -> dict[str, str]:
    headers = {
        "Server": "mserve",
        "Pragma": "no-cache",
        "Cache-Control": "no-cache; no-store, must-revalidate, private",
        "Expires": "Thu, 01 Jan 1970 00:00:00 UTC",
        "Access-Control-Allow-Origin": settings.cors_allowed_origin,
        "Access-Control-Allow-Methods": settings.cors_allowed_methods,
        "Access-Control-Allow-Headers": settings.cors_allowed_headers,
    }
    return {name: value for name, value in headers.items() if value}
