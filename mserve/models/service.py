"""The core of a running server, as every protocol sees it."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from pathlib import Path
from typing import NamedTuple, TypeVar

from mserve.config.settings import Settings
from mserve.errors import MethodNotAllowed, Unavailable
from mserve.models.manager import STOPPING, Manager
from mserve.models.model import ModelState
from mserve.models.saved_state import SavedState
from mserve.models.sizing import Sizer
from mserve.models.sources import name_for
from mserve.models.startup import Startup, Wanted
from mserve.models.triton import repository
from mserve.models.workflows import Workflows

T = TypeVar("T")


class Health(NamedTuple):
    loading: list[str]
    failed: list[str]
    stopping: bool

    @property
    def is_ready(self) -> bool:
        return not (self.loading or self.failed or self.stopping)


class Service:
    def __init__(
        self,
        settings: Settings,
        scratch: Path,
        wanted: Wanted,
        settings_to_save: Mapping[str, str] | None,
    ) -> None:
        self.settings = settings
        self.manager = Manager(settings, scratch, partial(repository.change_for_model, self))
        self.registry = self.manager.registry
        self.recorder = self.manager.recorder
        self.workflows = Workflows(self.manager, wanted.snapshot.workflows)
        self.state = SavedState(self.manager, self.workflows, settings_to_save)
        self.startup = Startup(self.manager, self.workflows, self.state, wanted)
        self._waking: asyncio.Task[None] | None = None
        self.find = self.registry.route_once_open

    def watch(self) -> None:
        """Start what runs for as long as the server does."""
        manager = self.manager
        manager.detach(Sizer(self.registry, manager.supervisor, manager.budget).run())
        manager.detach(self.recorder.log_host_periodically())
        self._waking = asyncio.create_task(manager.budget.run())

    async def change(self, apply: Callable[[], Awaitable[T]]) -> T:
        """Every change comes through here. It runs to its end, and is saved, come what may."""

        async def apply_and_save() -> T:
            await self.startup.opened.wait()
            try:
                return await apply()
            finally:
                if not self.manager.stopping:
                    await self.state.save()

        if self.manager.stopping:
            raise Unavailable(STOPPING)
        change = self.manager.detach(apply_and_save())
        await asyncio.wait([change])
        if change.cancelled():
            raise Unavailable(STOPPING)
        return change.result()

    def require_model_api(self) -> None:
        if not self.settings.enable_model_api:
            raise MethodNotAllowed(
                "Requested method is not allowed: Model API disabled. "
                "To add and remove models, start the server with --enable-model-api."
            )

    def health(self) -> Health:
        loading = [item.name or name_for(item.url) for item in self.startup.opening]
        failed = list(self.registry.unopened)
        for model in self.registry:
            is_counted_on = model.loaded_at_startup or model.pool.has_loaded
            if model.state is ModelState.FAILED:
                failed.append(model.name)
            elif model.state is ModelState.LOADING and is_counted_on and not model.is_warm:
                loading.append(model.name)
        for name, workflow in self.workflows.unrestored.items():
            (failed if workflow.fault else loading).append(name)
        return Health(loading, failed, self.manager.stopping)

    async def close(self) -> None:
        self.manager.stopping = True
        grace_s = self.settings.shutdown_timeout_s
        for workflow in list(self.workflows.by_name.values()):
            await workflow.drained(grace_s)
        await self.manager.close(grace_s)
        if self._waking:  # Last, as a sleeping model may still owe answers.
            self._waking.cancel()
