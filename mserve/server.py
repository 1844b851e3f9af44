"""A server's life: it listens, loads its models, serves until it is told to stop, and drains."""

import asyncio
import contextlib
import logging
import os
import resource
import signal
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mserve import instances
from mserve.allocator import reuse_freed_memory
from mserve.api.grpc.api import GrpcApi
from mserve.api.keys import Keys
from mserve.api.rest import RestApi
from mserve.config.address import Address
from mserve.config.load import Loaded
from mserve.errors import ConfigError, ServeError
from mserve.models.reload import Reloader
from mserve.models.service import Service
from mserve.models.startup import wanted_models

log = logging.getLogger(__name__)

_MAX_OPEN_FILES = 65_536
_HEAD_START_S = 0.1


@dataclass(frozen=True)
class Launch:
    config: Loaded
    models_named_by_flag: bool
    saves_state: bool
    reloads: bool


@dataclass(frozen=True)
class Started:
    addresses: dict[str, Address]
    grpc_addresses: dict[str, str]
    key_file: Path | None
    needs_keys: bool
    ready: list[str]
    failed: list[str]
    take_tensors: set[str]


async def serve(launch: Launch, on_started: Callable[[Started], None]) -> None:
    """Returns after SIGTERM, SIGINT or SIGHUP. Raises ServeError if the server cannot start."""
    config, settings = launch.config, launch.config.settings
    stop = _stop_on_signal()
    _allow_many_connections()
    reuse_freed_memory(max(settings.max_request_bytes, settings.max_response_bytes))
    for warning in config.warnings:
        log.warning("%s", warning)
    wanted = wanted_models(settings, config.saved, named_by_flag=launch.models_named_by_flag)
    keys = None if settings.disable_token_authorization else Keys(settings, Path.cwd())

    async with contextlib.AsyncExitStack() as stack:
        scratch = stack.enter_context(instances.private_folder())
        service = Service(
            settings, scratch, wanted, config.explicit if launch.saves_state else None
        )
        if launch.reloads:
            service.startup.reloader = Reloader(service.manager)
        api, grpc_api = RestApi(service, keys), GrpcApi(service, keys)
        # In reverse: the models drain while the listeners still answer probes.
        stack.push_async_callback(api.close)
        stack.push_async_callback(grpc_api.close)
        stack.push_async_callback(service.close)

        addresses = await api.open()
        key_file = keys.file if keys else None
        if keys:
            _refuse_to_share(key_file)
            keys.publish()
            stack.callback(keys.withdraw)
        service.watch()
        loading = service.manager.detach(service.startup.run())
        # The models go first, so that their workers start up while gRPC is being imported.
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(service.startup.opened.wait(), _HEAD_START_S)
        grpc_addresses = await grpc_api.open()
        instance = instances.Instance(
            os.getpid(),
            str(Path.cwd()),
            {name: str(address) for name, address in addresses.items()} | grpc_addresses,
            str(key_file) if key_file else None,
            settings.shutdown_timeout_s,
        )
        instances.announce(scratch, instance)

        events: list[asyncio.Future[Any]] = [loading, stop]
        await asyncio.wait(events, return_when=asyncio.FIRST_COMPLETED)
        if not stop.done():
            if not loading.result():
                raise ServeError("No model could be loaded, so the server has stopped.")
            ready = [name for name, model in service.registry.defaults.items() if model.is_warm]
            failed = service.health().failed
            tensors = {model.name for model in service.registry if model.plan.tensors}
            on_started(
                Started(addresses, grpc_addresses, key_file, bool(keys), ready, failed, tensors)
            )
        await stop
        log.info("Stopping, once the accepted requests are answered.")


def _stop_on_signal() -> asyncio.Future[None]:
    loop = asyncio.get_running_loop()
    stop = loop.create_future()

    def on_signal(number: int) -> None:
        if not stop.done():
            stop.set_result(None)
        elif number == signal.SIGINT:  # A second Ctrl-C does not wait. The templates tidy up.
            os._exit(128 + number)

    for number in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(number, on_signal, number)
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # As it is under nohup.
        loop.add_signal_handler(signal.SIGHUP, on_signal, signal.SIGHUP)
    return stop


def _allow_many_connections() -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _MAX_OPEN_FILES if hard == resource.RLIM_INFINITY else min(hard, _MAX_OPEN_FILES)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))


def _refuse_to_share(key_file: Path | None) -> None:
    for other in instances.running():
        if key_file and other.key_file == str(key_file):
            raise ConfigError(
                f"The server with pid {other.pid} keeps its keys in {key_file}. "
                "Start this one from another folder, or stop that one."
            )
