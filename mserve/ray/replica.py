"""One replica: a whole mserve server on private sockets, behind the relay."""

import asyncio
import contextlib
import logging
import math
import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import ray
from ray import serve

from mserve import instances
from mserve.config.address import Address
from mserve.config.settings import Settings
from mserve.errors import ConfigError, ServeError
from mserve.ray.depot import find_depot
from mserve.ray.metrics import MetricsMirror
from mserve.ray.process import start_server, stop_server
from mserve.ray.recipe import Recipe
from mserve.ray.relay import Relay
from mserve.ray.routes import INFERENCE, MANAGEMENT

log = logging.getLogger("ray.serve")


class Replica:
    """Ray sends it no request until `__init__` returns, and drains it before `__del__`."""

    async def __init__(self, recipe: Recipe) -> None:  # type: ignore[misc]
        self._owned = contextlib.AsyncExitStack()
        self._settings = recipe.settings
        self._metrics = MetricsMirror()
        async with contextlib.AsyncExitStack() as stack:
            home = stack.enter_context(instances.private_folder())
            (store := home / "store").mkdir()
            if recipe.cargo.files:
                await asyncio.to_thread(
                    lambda: recipe.cargo.unload(find_depot(recipe.application), store)
                )
            sockets = {api: home / api for api in (INFERENCE, MANAGEMENT)}
            self._relay = Relay(sockets)
            stack.push_async_callback(self._relay.close)
            settings = _local_settings(recipe.settings, store, sockets)
            server = await start_server(settings, _environment())
            stack.push_async_callback(stop_server, server)
            stack.callback(asyncio.create_task(_exit_with(server)).cancel)
            if not recipe.is_alone:
                await self._refuse_sequences()
            self._owned = stack.pop_all()

    def __serve_build_asgi_app__(self) -> Relay:
        return self._relay

    async def check_health(self) -> None:
        """Ray replaces a replica for which this keeps raising or hanging."""
        async with self._relay.sessions[INFERENCE].get("/ping") as reply:
            if failed := (await reply.json()).get("failed"):
                raise ServeError(f"{', '.join(failed)} can no longer load on this replica.")
        if self._settings.enable_metrics_api:
            async with self._relay.sessions[MANAGEMENT].get("/metrics") as reply:
                self._metrics.update(await reply.text())

    async def __del__(self) -> None:
        await self._owned.aclose()

    async def _refuse_sequences(self) -> None:
        listing = await self._manage("/models")
        entries = listing["models"]
        while token := listing.get("nextPageToken"):
            listing = await self._manage(f"/models?next_page_token={token}")
            entries += listing["models"]
        for name in (entry["modelName"] for entry in entries):
            if any(version["stateful"] for version in await self._manage(f"/models/{name}/all")):
                raise ConfigError(
                    f"{name} keeps state between the requests of a sequence, which Ray would send "
                    "to different replicas. Deploy it as an application with one replica."
                )

    async def _manage(self, path: str) -> Any:
        headers = {"Authorization": f"Bearer {self._settings.management_key}"}
        session = self._relay.sessions[MANAGEMENT]
        async with session.get(path, headers=headers, raise_for_status=True) as reply:
            return await reply.json()


async def _exit_with(server: asyncio.subprocess.Process) -> None:
    """Ray notices a dead replica at once, but would keep using this one for several checks."""
    log.error("The server exited with code %s, so its replica ends too.", await server.wait())
    os._exit(1)


def _local_settings(settings: Settings, store: Path, sockets: dict[str, Path]) -> Settings:
    def here(path: Path | None) -> Path | None:
        return path and store / path  # An absolute path, on a shared disk, stays as it is.

    def own_folder(key: str) -> Path:
        home = getattr(settings, key) if key in settings.given else store.parent
        return Path(home, serve.get_replica_context().replica_id.unique_id)

    management = Address("unix", path=str(sockets[MANAGEMENT]))
    granted = ray.get_runtime_context().get_assigned_resources()  # type: ignore[no-untyped-call]
    return replace(
        settings,
        inference_address=Address("unix", path=str(sockets[INFERENCE])),
        management_address=management,
        metrics_address=management,
        enable_grpc=False,
        enable_model_api=False,
        number_of_gpu=None,
        number_of_cores=math.ceil(granted.get("CPU", 1)),
        disable_system_metrics=True,  # Ray measures its nodes.
        model_store=here(settings.model_store),
        workflow_store=here(settings.workflow_store),
        metrics_config=here(settings.metrics_config),
        log_location=own_folder("log_location"),
        metrics_location=own_folder("metrics_location"),
    )


def _environment() -> dict[str, str]:
    """Ray narrows the GPUs only for those who were granted some. It sets the threads itself."""
    return {**os.environ, **({} if ray.get_gpu_ids() else {"CUDA_VISIBLE_DEVICES": ""})}
