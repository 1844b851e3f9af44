"""What every HTTP request passes through: routing, authorisation, errors and logging."""

import time
from collections.abc import Sequence

from aiohttp import web

from mserve.api import openapi
from mserve.api.access_log import CLIENT_LEFT, AccessLog
from mserve.api.exchange import Exchange, own_fault
from mserve.api.http1 import Head, ResponseWriter
from mserve.api.keys import Keys, Role
from mserve.api.routing import Route, Router
from mserve.config.settings import Settings
from mserve.errors import Forbidden, ServeError
from mserve.ids import new_request_id
from mserve.models.service import Service


class Site:
    """The routes of one listener."""

    def __init__(
        self, routes: Sequence[Route], service: Service, keys: Keys | None, access_log: AccessLog
    ) -> None:
        self._describe = openapi.route_for(routes)
        self._keys = keys
        self._headers = _standard_headers(service.settings)
        self.router = Router([*routes, self._describe])
        self.service = service
        self.access_log = access_log
        self.writer = ResponseWriter(self._headers)

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        began, request_id = time.monotonic(), new_request_id()
        headers = {**self._headers, "x-request-id": request_id}
        exchange = Exchange(self.service, request, request_id, headers)
        route, status = self._describe, CLIENT_LEFT
        try:
            if request.method != "OPTIONS":  # Which needs no key, as a CORS preflight has none.
                route, exchange.path = self.router.resolve(request.method, request.rel_url.raw_path)
            if route.role:
                self._authorise(route.role, request)
            response = await route.handler(exchange)
            status = response.status
        except ConnectionError:
            raise
        except Exception as error:
            response = exchange.error(
                error if isinstance(error, ServeError) else own_fault(request_id)
            )
            status = response.status
        finally:
            peer, target = request.protocol.peername, request.raw_path
            opening = self.access_log.opening(peer, request.method, target, request.version)
            self.access_log.add(opening, status, time.monotonic() - began, request_id)
        return response

    def lets_through(self, head: Head) -> bool:
        """For the express lane. What fails here goes to `handle`, which says why."""
        if self._keys and head.route.role:
            try:
                self._keys.check(head.route.role, head.headers.get("authorization", ""))
            except ServeError:
                return False
        return head.length <= self.service.settings.max_request_bytes

    def _authorise(self, role: Role, request: web.BaseRequest) -> None:
        if self._keys:
            self._keys.check(role, request.headers.get("Authorization", ""))
        # Any web page can make its visitor's browser send a request to a port on their machine.
        if role is Role.MANAGEMENT and request.method != "GET" and "Origin" in request.headers:
            origin, allowed = request.headers["Origin"], self.service.settings.cors_allowed_origin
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
