"""The repository's index, and loading and unloading by name."""

import asyncio
import json
import logging
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from mserve import wire
from mserve.errors import (
    BadRequest,
    InvalidModel,
    ModelNotFound,
    ServeError,
)
from mserve.models.manager import Manager, failed_to_start
from mserve.models.model import Model, ModelState
from mserve.models.registry import Registry
from mserve.models.sources import Origin
from mserve.models.triton.layout import is_model_folder
from mserve.models.triton.service import obstacle, steps_obstacle, version_order
from mserve.supervision.worker import WorkerProcess, WorkerState
from mserve_archiver.errors import ArchiveError
from mserve_archiver.manifest import check_name
from mserve_handlers.calls import LOAD

if TYPE_CHECKING:
    from mserve.models.service import Service

log = logging.getLogger(__name__)

# Ends the versions that a change took out. It runs after the turn, which their requests may need.
Drain = Callable[[], Awaitable[None]]


class Row(NamedTuple):
    name: str
    version: str  # Empty if none is loaded.
    state: str  # READY, LOADING or UNAVAILABLE.
    reason: str


async def index(service: "Service", *, only_ready: bool = False) -> list[Row]:
    """Every version that is registered, and every Triton model in the store that is not."""
    registry = service.registry
    stored = await asyncio.to_thread(_stored, service.settings.model_store)
    reasons = {name: "It is not loaded." for name in stored if name not in registry.unopened}
    reasons |= registry.refused
    reasons = {name: reason for name, reason in reasons.items() if name not in registry.defaults}
    reasons = {name: reason for name, (_, reason) in registry.unopened.items()} | reasons
    rows = [Row(name, "", "UNAVAILABLE", reason) for name, reason in reasons.items()]
    for model in registry:
        reason = obstacle(registry, model)
        waiting = "LOADING" if model.state is ModelState.LOADING else "UNAVAILABLE"
        rows.append(Row(model.name, model.version, waiting if reason else "READY", reason))
    rows.sort(key=lambda row: (row.name, len(row.version), row.version))
    return [row for row in rows if row.state == "READY" or not only_ready]


async def load(service: "Service", name: str, parameters: dict[str, Any] | None = None) -> None:
    """Returns once the model serves from its present files. On failure, the old one serves on."""
    await _change(service, name, partial(_load, service.manager, name, parameters))


async def unload(service: "Service", name: str, *, with_steps: bool = False) -> None:
    """Returns once the accepted requests are answered and `finalize` has run."""
    await _change(service, name, partial(_unload, service.manager, name, with_steps))


async def change_for_model(
    service: "Service", caller: Model, worker: WorkerProcess, call: wire.CallModel
) -> None:
    """`pb_utils.load_model` and `unload_model`."""
    name, parameters = call.model, json.loads(call.body)
    if call.content_type == LOAD:
        swap = partial(_load, service.manager, name, parameters)
    else:
        swap = partial(_unload, service.manager, name, parameters["unload_dependents"])
    waiter = caller.name if worker.state is WorkerState.LOADING else None
    # The requests that the outgoing versions still hold may be waiting for this very caller.
    await _change(service, name, swap, waiter, awaits_drain=False)


async def _change(
    service: "Service",
    name: str,
    swap: Callable[[], Awaitable[Drain]],
    waiter: str | None = None,
    *,
    awaits_drain: bool = True,
) -> None:
    async def apply() -> None:
        async with service.manager.turns.take(name, waiter):
            drain = await swap()
        if awaits_drain:
            await drain()
        else:
            service.manager.detach(service.change(drain))

    service.require_model_api()
    try:
        check_name(name)
    except ArchiveError as error:
        raise BadRequest(str(error)) from error
    await service.change(apply)


async def _load(manager: Manager, name: str, parameters: dict[str, Any] | None = None) -> Drain:
    if parameters:
        raise BadRequest(
            f"The load parameter {next(iter(parameters))!r:.100} is not supported. "
            "Put the config and the files in the repository, and load with no parameters."
        )
    registry = manager.registry
    known = registry.defaults.get(name)
    if known and not known.source.is_triton:
        raise BadRequest(f'Model "{name}" is no Triton model. Manage it through /models.')
    # A source that the operator named once may be read again, wherever it lies.
    url = known.source.url if known else registry.unopened.get(name, (None,))[0]
    origin = Origin.SAVED_STATE if url else Origin.API
    source = await manager.sources.open(url or name, origin, manager.settings.model_store)
    if not source.is_triton:
        await source.close()
        raise BadRequest(f"{name} is no Triton model. Register it with POST /models.")
    built: list[Model] = []
    try:
        for version in await manager.versions_of(source):
            old = next((m for m in registry if (m.name, m.version) == (name, version)), None)
            keys = old.overrides if old else {}
            built.append(await manager.build(source, name, keys, version, replaces=old))
        await _start(manager, built)
    except (ServeError, OSError) as error:
        registry.refused[name] = str(error)
        log.error("%s failed to load. %s", name, error)
        for model in built:
            await manager.discard(model, "It failed to load.", grace_s=0)
        if isinstance(error, OSError):
            raise InvalidModel(f"The files of {name} cannot be read: {error}") from error
        raise
    held_back = _held_back_version(registry, name)
    outgoing = registry.swap(name, sorted(built, key=lambda model: model.version != held_back))
    log.info("Loaded %s", name)
    return partial(_drain, manager, outgoing, f'Model "{name}" was reloaded.')


def _held_back_version(registry: Registry, name: str) -> str | None:
    """A default that is not the highest was chosen by hand, as in a rollout, and must stay so."""
    if (default := registry.defaults.get(name)) and any(
        version_order(other.version) > version_order(default.version)
        for other in registry.versions(name)
    ):
        return default.version
    return None


async def _start(manager: Manager, models: list[Model]) -> None:
    registry = manager.registry
    for model in models:
        model.start()
    for step in models[0].plan.steps:
        async with manager.turns.take(step, waiter=models[0].name):
            known = registry.defaults.get(step)
            if not known or known.state is ModelState.FAILED or steps_obstacle(registry, known):
                drain = await _load(manager, step)
                await drain()
            await asyncio.gather(*(version.scaled() for version in registry.versions(step)))
    for model in models:
        if failure := await model.scaled():
            raise failed_to_start(model, failure)
        if fault := steps_obstacle(registry, model):
            raise InvalidModel(f'The ensemble "{model.name}" cannot run. {fault}')


async def _unload(manager: Manager, name: str, with_steps: bool) -> Drain:
    registry, store = manager.registry, manager.settings.model_store
    is_known = name in registry.defaults or name in registry.unopened
    if not (is_known or (store and is_model_folder(store / name))):
        raise ModelNotFound(f"Model not found: {name}")
    if (model := registry.defaults.get(name)) and model.part_of:
        raise BadRequest(f'Model "{name}" belongs to the workflow {model.part_of}. Remove that.')
    outgoing = registry.swap(name, [])

    async def drain() -> None:
        await _drain(manager, outgoing, f'Model "{name}" was unloaded.')
        log.info("Unloaded %s", name)
        for step in outgoing[0].plan.steps if outgoing and with_steps else ():
            async with manager.turns.take(step):
                if step not in registry.defaults or manager.is_a_step(step):
                    continue
                drain_step = await _unload(manager, step, with_steps)
            await drain_step()

    return drain


async def _drain(manager: Manager, models: list[Model], reason: str) -> None:
    grace_s = manager.settings.unregister_model_timeout_s
    await asyncio.gather(*(manager.discard(model, reason, grace_s) for model in models))


def _stored(store: Path | None) -> list[str]:
    return [path.name for path in store.glob("[!.]*") if is_model_folder(path)] if store else []
