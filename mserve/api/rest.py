"""Puts the inference, management and metrics routes on their addresses."""

import asyncio

from mserve.api import (
    dashboard,
    health,
    inference,
    management,
    metrics,
    open_inference,
    openai,
    status,
    workflows,
)
from mserve.api.access_log import AccessLog
from mserve.api.keys import Keys
from mserve.api.listener import Listener
from mserve.api.routing import Route
from mserve.api.site import Site
from mserve.config.address import Address
from mserve.models.service import Service


class RestApi:
    def __init__(self, service: Service, keys: Keys | None) -> None:
        self._service = service
        self._keys = keys
        self._access_log = AccessLog(
            service.recorder, as_json=service.settings.log_format == "json"
        )
        self._listeners: list[Listener] = []

    async def open(self) -> dict[str, Address]:
        """Returns where each API listens. APIs with equal addresses share a listener."""
        settings = self._service.settings
        apis = {
            "inference": [
                *inference.PLAIN_ROUTES,
                *open_inference.INFER_ROUTES,
                *openai.ROUTES,
                *inference.ROUTES,
                *workflows.INFERENCE_ROUTES,
                *health.ROUTES,
                *open_inference.ROUTES,
            ],
            "management": [*management.routes(self._keys), *workflows.MANAGEMENT_ROUTES],
            **({"metrics": metrics.ROUTES} if settings.enable_metrics_api else {}),
        }
        apis["management"] += [*status.routes(self._keys), *dashboard.ROUTES]
        wanted: dict[str, Address] = {api: getattr(settings, f"{api}_address") for api in apis}
        tls = None
        if any(address.scheme == "https" for address in wanted.values()):
            from mserve.api.tls import server_context

            tls = server_context(settings)

        bound: dict[str, Address] = {}
        for api, address in wanted.items():
            if api in bound:
                continue
            any_port = address.scheme != "unix" and not address.port
            sharing = [api] if any_port else [name for name in apis if wanted[name] == address]
            routes: list[Route] = [route for name in sharing for route in apis[name]]
            routes += inference.LEGACY_ROUTES if api == "inference" else []
            site = Site(routes, self._service, self._keys, self._access_log)
            self._listeners.append(listener := Listener(site))
            secure = tls if address.scheme == "https" else None
            bound |= dict.fromkeys(sharing, await listener.open(address, f"{api}_address", secure))
        return bound

    async def close(self) -> None:
        await asyncio.gather(*(listener.close() for listener in self._listeners))
        self._access_log.flush()
