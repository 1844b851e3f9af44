"""Loads the models that the server starts with, all at once, so that none holds up another."""

import asyncio
import itertools
import logging
import time
from dataclasses import dataclass, replace
from pathlib import Path

from mserve.config.schema import nearest
from mserve.config.settings import Settings
from mserve.config.snapshot import SavedModel, Snapshot
from mserve.errors import ConfigError, InvalidModel, ModelNotFound, ServeError
from mserve.models.manager import Manager
from mserve.models.model import Model, ModelState
from mserve.models.registry import version_key
from mserve.models.reload import Reloader
from mserve.models.saved_state import SavedState
from mserve.models.sources import ARCHIVE_SUFFIXES, Origin, name_for
from mserve.models.triton.service import steps_obstacle
from mserve.models.workflows import Workflows

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Wanted:
    """What to load. An empty name or version is left to the archive."""

    snapshot: Snapshot
    # Nobody asked for saved state, so its faults never stop the server.
    from_saved_state: bool = False


def wanted_models(settings: Settings, saved: Snapshot | None, *, named_by_flag: bool) -> Wanted:
    """The flag beats the file's model_snapshot, then its load_models, then saved state."""
    if settings.model_snapshot and not named_by_flag:
        if settings.load_models:
            log.warning("load_models has no effect, because model_snapshot is set.")
        return Wanted(settings.model_snapshot)
    if "load_models" in settings.given or saved is None:
        return Wanted(Snapshot(tuple(map(parse_item, _items(settings)))))
    if saved.models or saved.workflows:
        log.info("Restoring %s from saved state. Use --ncs or --models to start afresh.", saved)
    return Wanted(saved, from_saved_state=True)


def parse_item(item: str) -> SavedModel:
    """`source` or `name=source`. A URL's own query may hold an equals sign too."""
    name, equals, url = item.partition("=")
    return SavedModel(name, "", url) if equals and "/" not in name else SavedModel("", "", item)


def _items(settings: Settings) -> list[str]:
    items = (_stored(settings) if i.lower() == "all" else [i] for i in settings.load_models)
    return list(dict.fromkeys(itertools.chain.from_iterable(items)))


def _stored(settings: Settings) -> list[str]:
    if settings.model_store is None:
        raise ConfigError("--models all needs a --model-store to look in.")
    found = [f"={path.name}" for path in models_in(settings.model_store, settings)]
    if not found:
        log.warning("There are no archives or folders in %s.", settings.model_store)
    return found


def models_in(store: Path, settings: Settings) -> list[Path]:
    return [
        path
        for path in sorted(store.iterdir())
        if not path.name.startswith((".", "__"))
        and (path.name.lower().endswith(ARCHIVE_SUFFIXES) or path.is_dir())
        and path != settings.log_location
    ]


class Startup:
    def __init__(
        self, manager: Manager, workflows: Workflows, state: SavedState, wanted: Wanted
    ) -> None:
        self.opened = manager.registry.opened
        self.reloader: Reloader | None = None
        self.opening = list(wanted.snapshot.models)
        self._manager = manager
        self._workflows = workflows
        self._state = state
        self._wanted = wanted
        self._origin = Origin.SAVED_STATE if wanted.from_saved_state else Origin.OPERATOR
        self._rank: dict[Model, tuple[bool, int]] = {}
        self._failures: list[tuple[str, SavedModel, str]] = []

    async def run(self) -> bool:
        """Returns once all are ready or have failed. False if there is no point in serving."""
        items = self._wanted.snapshot.models
        if not items:
            self.opened.set()
        await asyncio.gather(
            *(self._load(position, item) for position, item in enumerate(items)),
            *(self._workflows.restore(name, self._origin) for name in self._workflows.unrestored),
            self._save_once_open(),
        )
        if not self.reloader:  # There, an edit may yet mend them.
            await self._check_ensembles()
        any_serves = any(model.state is not ModelState.FAILED for model in self._rank)
        return any_serves or not items or self._wanted.from_saved_state or bool(self.reloader)

    async def _save_once_open(self) -> None:
        """Not after loading, which may take minutes. A mistyped --models leaves the state alone."""
        await self.opened.wait()
        if self._rank or self._wanted.from_saved_state or not self._wanted.snapshot.models:
            await self._state.save("startup")

    async def _load(self, position: int, item: SavedModel) -> None:
        """An item is one model or, of a Triton model, each version and each step that it needs."""
        began, models, steps = time.monotonic(), [], []
        try:
            for version in await self._versions(item):
                models.append(await self._open(version))
                self._start(models[-1], (not item.default, position))
            steps = self._missing_steps(item, models[0])
            self.opening += steps
        except ServeError as error:
            self._note_failure(item, error)
        except OSError as error:
            self._note_failure(item, InvalidModel(f"Its files cannot be read: {error}"))
        finally:
            self.opening.remove(item)
            if not self.opening:
                self._file_failures()
                self._warn_of_unused_settings()
                self.opened.set()
        await asyncio.gather(
            *(self._load(position, step) for step in steps),
            *(self._until_started(model, began) for model in models),
        )

    def _start(self, model: Model, rank: tuple[bool, int]) -> None:
        model.loaded_at_startup = True
        # Whichever was opened first, the default is the one marked so, or else the first listed.
        self._rank[model] = rank
        rivals = (other for other in self._rank if other.name == model.name)
        self._manager.registry.defaults[model.name] = min(rivals, key=self._rank.__getitem__)
        log.info("Loading %s %s", model.name, model.version)
        model.start()

    async def _until_started(self, model: Model, began: float) -> None:
        await model.scaled(patiently=True)
        if model.state is ModelState.READY:
            log.info("%s is ready after %.1f s", model.name, time.monotonic() - began)

    async def _versions(self, item: SavedModel) -> list[SavedModel]:
        if item.version or not (source := self._manager.sources.peek(item.url)):
            return [item]
        return [replace(item, version=each) for each in await self._manager.versions_of(source)]

    def _missing_steps(self, item: SavedModel, model: Model) -> list[SavedModel]:
        """An ensemble brings the models of its steps, from the folder that it lies in."""
        if not (model.plan.steps and (source := self._manager.sources.peek(item.url))):
            return []
        registry, store = self._manager.registry, self._manager.settings.model_store
        known = {*registry.defaults, *registry.unopened, *map(self._name_of, self.opening)}
        home = Path() if store and (store / source.name).exists() else source.folder.parent
        return [SavedModel(n, "", str(home / n)) for n in model.plan.steps if n not in known]

    async def _check_ensembles(self) -> None:
        for model in [model for model in self._rank if model.plan.steps]:
            if fault := steps_obstacle(self._manager.registry, model):
                item = SavedModel(model.name, model.version, model.source.url)
                self._note_failure(item, InvalidModel(fault))
                del self._rank[model]
                await self._manager.remove(model, f"It failed to load: {fault}", grace_s=0)
        self._file_failures()

    def _name_of(self, item: SavedModel) -> str:
        source = self._manager.sources.peek(item.url)
        return item.name or (source.name if source else name_for(item.url))

    async def _open(self, item: SavedModel) -> Model:
        if self.reloader:
            return await self.reloader.register(item, self._origin)
        name, version = item.name or None, item.version or None
        return await self._manager.register(item.url, self._origin, name, item.keys, version)

    def _note_failure(self, item: SavedModel, error: ServeError) -> None:
        name = self._name_of(item)
        if self._wanted.from_saved_state and isinstance(error, ModelNotFound):
            log.warning("%s is dropped from the saved state. %s", name, error)
            return
        log.error("%s failed to load. %s", name, error)
        self._manager.registry.unopened[name] = (item.url, str(error))
        self._failures.append((name, item, str(error)))

    def _warn_of_unused_settings(self) -> None:
        settings, registry = self._manager.settings, self._manager.registry
        if settings.enable_model_api:  # The others may yet be registered.
            return
        for name in sorted(settings.models.keys() - {*registry.defaults, *registry.unopened}):
            meant = nearest(name, registry.defaults)
            hint = f" Did you mean {meant}?" if meant else " The block itself loads nothing."
            log.warning("The models block names %r, which is not being served.%s", name, hint)

    def _file_failures(self) -> None:
        """Only now is it known which of them are one version of a model that has others."""
        registry = self._manager.registry
        while self._failures:
            name, item, reason = self._failures.pop(0)
            key = name
            # A Triton model's versions are loaded, and so mended, all together.
            if name in registry.defaults and not self._manager.sources.peek(item.url):
                registry.unopened.pop(name, None)
                key = version_key(name, item.version or name_for(item.url))
            registry.unopened[key] = (item.url, reason)
            if self._wanted.from_saved_state:
                self._state.unrestored_models.append((key, item))
