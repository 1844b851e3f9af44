"""`mserve start --reload`: serves a folder, and swaps in new workers when a file in it changes.

Each generation runs from its own copy of the folder. The last good one can therefore still replace
a dead worker while the folder holds a broken edit.
"""

import asyncio
import logging
import shutil
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from mserve.config.snapshot import SavedModel
from mserve.errors import InvalidModel, ServeError
from mserve.models.manager import Manager
from mserve.models.model import Model
from mserve.models.sources import Origin, Source
from mserve_handlers.diagnosis import Diagnosis

log = logging.getLogger(__name__)

_LINKED_FROM_BYTES = 4 << 20  # Weights are linked, not copied.
_POLL_MS = 200
_IGNORED_SUFFIXES = (".pyc", ".swp", "~", ".log", ".out")


class Reloader:
    def __init__(self, manager: Manager) -> None:
        self._manager = manager
        settings = manager.settings
        self._ours = (
            settings.log_location,
            settings.metrics_location,
            Path("key_file.json").absolute(),
        )

    async def register(self, item: SavedModel, origin: Origin) -> Model:
        manager = self._manager
        source = await manager.sources.open(item.url, origin, manager.settings.model_store)
        name, version = item.name or None, item.version or None
        if source.scratch:
            log.warning("--reload has no effect on %s, which is not a folder.", item.url)
            return await manager.add(await manager.build(source, name, item.keys, version))
        # The watch begins first, so that no edit can fall between the copy and the watch.
        edited, watching = asyncio.Event(), asyncio.Event()
        manager.detach(self._watch(source.folder, edited, watching))
        await watching.wait()
        try:
            model = await manager.add(await self._build(source, name, item.keys, version))
        except ServeError:
            manager.detach(self._follow_from_failure(source, item, edited))
            raise
        manager.detach(self._follow(source, model, edited))
        return model

    async def _watch(self, folder: Path, edited: asyncio.Event, watching: asyncio.Event) -> None:
        from watchfiles import awatch

        is_new = False
        try:
            while True:
                watch = awatch(
                    folder,
                    watch_filter=lambda _, path: self._matters(Path(path), folder),
                    rust_timeout=_POLL_MS,
                    yield_on_timeout=True,
                )
                async for changes in watch:
                    watching.set()
                    if changes or is_new:
                        edited.set()
                    # A watch is on an inode, so a folder that is replaced needs a new one.
                    if is_new := any(Path(path) == folder for _, path in changes):
                        break
                await watch.aclose()
                while not folder.is_dir():
                    await asyncio.sleep(_POLL_MS / 1000)
        except OSError as error:
            log.error("%s cannot be watched for changes: %s", folder, error)
            watching.set()

    async def _follow_from_failure(
        self, source: Source, item: SavedModel, edited: asyncio.Event
    ) -> None:
        while await edited.wait():
            edited.clear()
            try:
                built = await self._build(
                    source, item.name or None, item.keys, item.version or None
                )
                model = await self._manager.add(built)
            except ServeError as error:
                log.error("%s failed to load. %s", item.url, error)
            else:
                self._manager.registry.unopened.pop(item.name or source.name, None)
                model.loaded_at_startup = True
                model.start()
                await self._follow(source, model, edited)
                return

    async def _follow(self, source: Source, model: Model, edited: asyncio.Event) -> None:
        while await edited.wait() and model in self._manager.registry:
            edited.clear()
            log.info("Reloading %s", model.name)
            try:
                model = await self._swap(source, model, edited)
            except ServeError as error:
                log.error("%s failed to load. %s", model.name, error)
                model.incidents.note(Diagnosis(str(error)))

    async def _swap(self, source: Source, old: Model, edited: asyncio.Event) -> Model:
        manager = self._manager
        new = await self._build(source, old.name, old.overrides, old.version, old)
        new.loaded_at_startup = True
        new.start()
        # With no good version to keep, callers wait for this edit, and hear of its fault.
        if old in manager.registry and not old.pool.has_loaded:
            old.hand_over(new)
            self._replace(old, new)
            old = new
        has_loaded = await _loads_before_the_next_edit(new, edited)
        if has_loaded and old in manager.registry:
            if old is not new:
                self._replace(old, new)
            log.info("%s is reloaded", new.name)
            return new
        if old is not new:
            await manager.discard(new, "The edit was not loaded.", grace_s=0)
            old.incidents.last = new.last_failure or old.last_failure
            if old.pool.ready and not edited.is_set():
                log.warning("The last good version of %s is still serving.", old.name)
        return old

    def _replace(self, old: Model, new: Model) -> None:
        manager = self._manager
        manager.registry.replace(old, new)
        new.dispatcher.succeed(old.dispatcher)
        grace_s = manager.settings.unregister_model_timeout_s
        manager.detach(manager.discard(old, f'Model "{old.name}" was reloaded.', grace_s))

    async def _build(
        self,
        source: Source,
        name: str | None,
        keys: Mapping[str, Any],
        version: str | None,
        replaces: Model | None = None,
    ) -> Model:
        copy = await self._copy(source)
        try:
            return await self._manager.build(copy, name, keys, version, replaces=replaces)
        except ServeError as error:  # The user knows nothing of the copy.
            raise InvalidModel(str(error).replace(str(copy.folder), str(source.folder))) from error

    async def _copy(self, source: Source) -> Source:
        def ignored(folder: str, names: list[str]) -> list[str]:
            return [name for name in names if not self._matters(Path(folder, name), source.folder)]

        folder = self._manager.sources.new_folder()
        copy = replace(source, folder=folder, scratch=folder)
        try:
            await asyncio.to_thread(
                shutil.copytree,
                source.folder,
                folder,
                ignore=ignored,
                copy_function=_copy_or_link,
                ignore_dangling_symlinks=True,
                dirs_exist_ok=True,
            )
        except OSError as error:
            await copy.close()
            raise InvalidModel(f"Cannot copy {source.folder}: {error}") from error
        return copy

    def _matters(self, path: Path, folder: Path) -> bool:
        parts = path.relative_to(folder).parts
        return not (
            any(part.startswith(".") or part == "__pycache__" for part in parts)
            or path.name.endswith(_IGNORED_SUFFIXES)
            or any(map(path.is_relative_to, self._ours))
            or (parts and (folder / parts[0] / "pyvenv.cfg").exists())
        )


async def _loads_before_the_next_edit(model: Model, edited: asyncio.Event) -> bool:
    """An edit that hangs must not hold up the one that mends it."""
    loading, next_edit = asyncio.create_task(model.scaled()), asyncio.create_task(edited.wait())
    try:
        await asyncio.wait([loading, next_edit], return_when=asyncio.FIRST_COMPLETED)
        return loading.done() and loading.result() is None
    finally:
        loading.cancel()
        next_edit.cancel()


def _copy_or_link(source: str, target: str) -> None:
    if Path(source).stat().st_size >= _LINKED_FROM_BYTES:
        Path(target).symlink_to(source)
    else:
        shutil.copy2(source, target)
