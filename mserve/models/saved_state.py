"""Writes down what is being served, so that a restart can bring it back."""

import asyncio
import logging
from collections.abc import Mapping

from mserve.config.snapshot import SavedModel, Snapshot, write_snapshot
from mserve.models.manager import Manager
from mserve.models.workflows import Workflows

log = logging.getLogger(__name__)


class SavedState:
    def __init__(
        self, manager: Manager, workflows: Workflows, settings: Mapping[str, str] | None
    ) -> None:
        """`settings` are saved beside the models. With None, nothing is ever saved."""
        # What could not be restored this time stays saved until it is unregistered.
        self.unrestored_models: list[SavedModel] = []
        self.unrestored_workflows: dict[str, str] = {}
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

    def _snapshot(self) -> Snapshot:
        registry = self._manager.registry
        models = [
            SavedModel(m.name, m.version, m.source.url, registry.find(m.name) is m, m.overrides)
            for m in registry
            if not m.part_of
        ]
        models += (model for model in self.unrestored_models if model.name in registry.unopened)
        workflows = {name: w.source.url for name, w in self._workflows.by_name.items()}
        return Snapshot(tuple(models), self.unrestored_workflows | workflows)
