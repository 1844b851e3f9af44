"""Decides whether gRPC is served, and imports it only then."""

import logging
import os
from importlib.util import find_spec
from typing import TYPE_CHECKING

from mserve.api.keys import Keys
from mserve.models.service import Service

if TYPE_CHECKING:
    from mserve.api.grpc.listeners import Listeners

log = logging.getLogger(__name__)

_MODULES_OF_THE_EXTRA = ("grpc", "grpc_health", "grpc_reflection")


class GrpcApi:
    def __init__(self, service: Service, keys: Keys | None) -> None:
        self._service = service
        self._keys = keys
        self._listeners: Listeners | None = None

    async def open(self) -> dict[str, str]:
        """Returns the `host:port` of each API that listens."""
        settings = self._service.settings
        if not settings.enable_grpc:
            return {}
        if not all(map(find_spec, _MODULES_OF_THE_EXTRA)):
            is_wanted = any("grpc" in key for key in settings.given)
            log.log(
                logging.WARNING if is_wanted else logging.DEBUG,
                "gRPC is off, because it is not installed. Run: pip install 'mserve[grpc]'",
            )
            return {}
        # Our children only exec, and gRPC's fork handlers would stall its threads for each one.
        # Workers do not inherit this: their environment has been copied already.
        os.environ["GRPC_ENABLE_FORK_SUPPORT"] = "0"
        from mserve.api.grpc.listeners import Listeners

        self._listeners = Listeners(self._service, self._keys)
        return await self._listeners.open()

    async def close(self) -> None:
        if self._listeners:
            await self._listeners.close()
