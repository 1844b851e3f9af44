"""Registers, scales and removes models, and saves the result."""

import asyncio
import logging
import sys
from collections.abc import Coroutine, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from mserve.config.settings import Settings
from mserve.errors import ConfigError, Conflict, DefaultVersionInUse, ServeError, Unavailable
from mserve.metrics.recorder import Recorder
from mserve.models.budget import MemoryBudget
from mserve.models.calls import OnChange, Switchboard
from mserve.models.model import Host, Model
from mserve.models.plan import Plan, plan_source
from mserve.models.registry import Registry, version_key
from mserve.models.requirements import python_for
from mserve.models.sources import Origin, Source, Sources
from mserve.models.triton.turns import Turns
from mserve.supervision.supervisor import Supervisor
from mserve_handlers.diagnosis import Diagnosis

if TYPE_CHECKING:
    from mserve.models.tracing import Tracer

log = logging.getLogger(__name__)

T = TypeVar("T")
STOPPING = "The server is shutting down."


class Manager:
    def __init__(self, settings: Settings, scratch: Path, on_change: OnChange) -> None:
        self.settings = settings
        self.registry = Registry(settings.job_queue_size)
        self.sources = Sources(settings, scratch)
        self.supervisor = Supervisor(settings)
        self.recorder = Recorder(settings, self.supervisor.gpus)
        self.budget = MemoryBudget(self.registry, settings.memory_budget_bytes)
        self._tracer = _new_tracer() if settings.enable_tracing else None
        switchboard = Switchboard(self.registry, self._tracer, on_change)
        self._host = Host(
            settings, self.supervisor, self.recorder, switchboard, self._tracer, self.budget.wake
        )
        self.stopping = False
        self.turns = Turns()  # Taken to load or unload by name.
        self._models: set[Model] = set()  # Also those not yet, or no longer, in the registry.
        self._tasks: set[asyncio.Task[Any]] = set()

    def detach(self, work: Coroutine[Any, Any, T]) -> asyncio.Future[T]:
        """Run a change to its end even if the client that asked for it leaves."""
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return asyncio.shield(task)

    def is_a_step(self, name: str) -> bool:
        """Whether an ensemble needs it, even one that is still loading or draining."""
        return any(name in model.plan.steps for model in self._models)

    @staticmethod
    async def versions_of(source: Source) -> list[str]:
        """Those of a Triton model that are to be served, the default first."""
        from mserve.models.triton.prepare import served_versions

        return await asyncio.to_thread(served_versions, source)

    async def build(
        self,
        source: Source,
        name: str | None,
        overrides: Mapping[str, Any],
        version: str | None = None,
        *,
        replaces: Model | None = None,
    ) -> Model:
        """A model that has no workers yet and is not registered. It owns the source from here."""
        try:
            plan = await plan_source(source, self.settings, name, overrides, version)
            if replaces is None:
                self.registry.require_free(plan.load.name, plan.load.version)
            for warning in plan.resolved.warnings:
                log.warning("%s", warning)
            python = await self._python_for(plan)
            if self.stopping:
                raise Unavailable(STOPPING)
            model = Model(source, plan, python, overrides, self._host)
        except BaseException:
            await source.close()
            raise
        self._models.add(model)
        return model

    async def register(
        self,
        url: str,
        origin: Origin,
        name: str | None = None,
        overrides: Mapping[str, Any] = {},
        version: str | None = None,
    ) -> Model:
        """Open a model and add it to the registry, with no workers."""
        source = await self.sources.open(url, origin, self.settings.model_store)
        return await self.add(await self.build(source, name, overrides, version))

    async def add(self, model: Model) -> Model:
        try:
            self.registry.add(model)
        except ServeError as conflict:  # With a registration that ran at the same time.
            await self.discard(model, str(conflict), grace_s=0)
            raise
        self.registry.unopened.pop(version_key(model.name, model.version), None)
        return model

    async def start_or_roll_back(self, model: Model) -> None:
        """Wait for a new model's workers. One failed load removes it, and raises the cause."""
        if failure := await model.scaled():
            await self.remove(model, f"It failed to load: {failure.summary}", grace_s=0)
            raise failed_to_start(model, failure)
        if model not in self.registry:
            raise Conflict(f'Model "{model.name}" was unregistered while it was loading.')

    async def unregister(self, name: str, version: str | None) -> None:
        if version and self.registry.unopened.pop(version_key(name, version), None):
            return
        if self.registry.unopened.pop(name, None) and name not in self.registry.defaults:
            return
        model = self.registry.find(name, version)
        if model.part_of:
            raise Conflict(
                f'Model "{name}" is a node of the workflow {model.part_of}, which needs it. '
                f"Remove the workflow, with DELETE /workflows/{model.part_of}."
            )
        if model is self.registry.find(name) and len(self.registry.versions(name)) > 1:
            raise DefaultVersionInUse(
                f"Cannot remove default version for model {name}. Make another version the "
                f"default first, with PUT /models/{name}/VERSION/set-default."
            )
        await self.remove(model, "It was unregistered.", self.settings.unregister_model_timeout_s)

    async def remove(self, model: Model, why: str, grace_s: float) -> None:
        if model in self.registry:
            self.registry.remove(model)
        await self.discard(model, f'Model "{model.name}" is gone. {why}', grace_s)
        downloads = {other.source.download for other in self._models}
        if model.source.download and model.source.download not in downloads:
            model.source.download.unlink(missing_ok=True)

    async def discard(self, model: Model, reason: str, grace_s: float) -> None:
        await model.close(reason, grace_s)
        self._models.discard(model)
        if model.name not in self.registry.defaults:
            self.recorder.forget(model.name)

    async def close(self, grace_s: float) -> None:
        """Finish the accepted requests, and leave no process behind."""
        self.stopping, self.registry.closing = True, STOPPING
        for task in self._tasks:
            task.cancel()
        # No workers go until every model has drained, since one may call another.
        drains = [model.drain(STOPPING, grace_s) for model in self._models]
        await asyncio.gather(*self._tasks, *drains, return_exceptions=True)
        await asyncio.gather(*(model.close(STOPPING, grace_s=0) for model in self._models))
        await self.supervisor.close()
        if self._tracer:
            await asyncio.to_thread(self._tracer.close)

    async def _python_for(self, plan: Plan) -> str:
        if plan.requirements_file is None:
            return sys.executable
        if self.settings.install_py_dep_per_model:
            return await python_for(plan.load.name, plan.requirements_file)
        log.warning(
            "The requirements of %s are not installed, because install_py_dep_per_model is off.",
            plan.load.name,
        )
        return sys.executable


def _new_tracer() -> "Tracer":
    try:
        from mserve.models.tracing import Tracer
    except ModuleNotFoundError as error:
        raise ConfigError(
            f"enable_tracing needs {error.name}: run pip install 'mserve[tracing]'."
        ) from error
    return Tracer()


def failed_to_start(model: Model, failure: Diagnosis) -> ServeError:
    out_of_memory = "MemoryError" in failure.summary or "SIGKILL" in failure.summary
    return ServeError(
        f"Failed to start workers for model {model.name} version: {model.version}. {failure}",
        507 if out_of_memory else 500,
    )
