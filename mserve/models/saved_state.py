"""Writes down what is being served, so that a restart can bring it back."""

import asyncio
import logging
from collections.abc import Mapping
from dataclasses import replace

from mserve.config.snapshot import SavedModel, Snapshot, write_snapshot
from mserve.models.manager import Manager
from mserve.models.workflows import Workflows

log = logging.getLogger(__name__)


class SavedState:
    def __init__(
        self, manager: Manager, workflows: Workflows, settings: Mapping[str, str] | None
    ) -> None:
        """`settings` are saved beside the models. With None, nothing is ever saved."""
        # What could not be restored this time stays saved until it is unregistered. Each is
        # with its key in `registry.unopened`.
        self.unrestored_models: list[tuple[str, SavedModel]] = []
        self._manager = manager
        self._workflows = workflows
        self._settings = settings
        self._writing = asyncio.Lock()

    async def save(self, reason: str = "snapshot") -> None:
        if self._settings is None:
            return
        folder = self._manager.settings.log_location
        async with self._writing:
            try:
                snapshot = self._snapshot()
                await asyncio.to_thread(write_snapshot, folder, reason, self._settings, snapshot)
            except OSError as error:
                log.error("The state was not saved, so a restart would lose changes: %s", error)

    def default_was_chosen(self, name: str) -> None:
        self.unrestored_models = [
            (key, replace(model, default=False) if model.name == name else model)
            for key, model in self.unrestored_models
        ]

    def _snapshot(self) -> Snapshot:
        registry = self._manager.registry
        unrestored = [model for key, model in self.unrestored_models if key in registry.unopened]
        # A version that only stands in for an unrestored default does not become the default.
        away = {model.name for model in unrestored if model.default}
        defaults = {model for name, model in registry.defaults.items() if name not in away}
        models = [
            SavedModel(m.name, m.version, m.source.url, m in defaults, m.overrides)
            for m in registry
            if not m.part_of
        ]
        workflows = {name: w.url for name, w in self._workflows.unrestored.items()}
        workflows |= {name: w.source.url for name, w in self._workflows.by_name.items()}
        return Snapshot((*models, *unrestored), workflows)
