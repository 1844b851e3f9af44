"""TorchServe workflows: a graph of models and functions that answers as one."""

import asyncio
import contextlib
import json
import logging
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

import msgspec

from mserve.errors import (
    Conflict,
    InvalidModel,
    ModelNotFound,
    ServeError,
    Unavailable,
    WorkflowNotFound,
)
from mserve.models.answer import Answer
from mserve.models.manager import STOPPING, Manager
from mserve.models.model import Model
from mserve.models.sources import Origin, Source
from mserve.models.workflow_spec import Node, WorkflowSpec, read_workflow_spec
from mserve.wire import Request
from mserve_archiver.errors import ArchiveError
from mserve_archiver.manifest import WORKFLOW_MANIFEST, check_name, read_workflow_manifest

log = logging.getLogger(__name__)


@dataclass(eq=False)
class Workflow:
    name: str
    source: Source
    spec: WorkflowSpec
    handler: str | None
    models: dict[str, Model] = field(default_factory=dict)
    running: set[asyncio.Future[None]] = field(default_factory=set)

    async def run(self, request: Request) -> bytes:
        async def run_node(node: str, inputs: dict[str, bytes]) -> bytes:
            if len(inputs) > 1:
                return await self._call(node, Request(request.id, fields=dict(inputs)))
            sent = [Request(request.id, body) for body in inputs.values()] or [request]
            return await self._call(node, sent[0])

        with self._in_flight():
            results = await self.spec.graph.run(run_node)
        leaves = self.spec.graph.leaves
        if len(leaves) == 1:
            return results[leaves[0]]
        return json.dumps({leaf: _as_json(results[leaf]) for leaf in leaves}, indent=2).encode()

    async def drained(self, grace_s: float) -> None:
        """Its models must outlive the requests that have steps still to run."""
        if self.running:
            await asyncio.wait(self.running, timeout=grace_s)

    async def _call(self, node: str, request: Request) -> bytes:
        model, limits = self.models[node], self.spec.nodes[node]
        retries_left = limits.retry_attempts if model.settings.replay_requests else 0
        while True:
            try:
                return await _ask(model, request, limits.timeout_ms)
            except ServeError as error:
                if error.status < 500 or not retries_left:
                    message = f'Workflow "{self.name}" failed at {node}: {error}'
                    raise ServeError(message, min(error.status, 500)) from error
                retries_left -= 1
                # Its worker may still hold the last attempt, and knows requests by their ids.
                request = msgspec.structs.replace(request, id=f"{request.id}+")

    @contextlib.contextmanager
    def _in_flight(self) -> Iterator[None]:
        self.running.add(done := asyncio.get_running_loop().create_future())
        try:
            yield
        finally:
            self.running.remove(done)
            done.set_result(None)


@dataclass
class Unrestored:
    url: str
    tried: asyncio.Event = field(default_factory=asyncio.Event)
    fault: str = ""


class Workflows:
    def __init__(self, manager: Manager, saved: Mapping[str, str]) -> None:
        self.by_name: dict[str, Workflow] = {}
        # Of saved state. They stay saved until they are unregistered.
        self.unrestored = {name: Unrestored(url) for name, url in saved.items()}
        self._manager = manager

    async def find(self, name: str) -> Workflow:
        """Waits for one that is being restored."""
        if saved := self.unrestored.get(name):
            await saved.tried.wait()
        if name in self.by_name:
            return self.by_name[name]
        if saved and name in self.unrestored:
            raise Unavailable(f'Workflow "{name}" was not restored: {saved.fault}')
        raise WorkflowNotFound(f"Workflow not found: {name}")

    async def restore(self, name: str, origin: Origin) -> None:
        saved = self.unrestored[name]
        try:
            await self.register(saved.url, origin, name)
        except ServeError as error:
            log.error("The workflow %s was not restored. %s", name, error)
            saved.fault = str(error)
            if isinstance(error, WorkflowNotFound):
                self.unrestored.pop(name, None)
        except asyncio.CancelledError:
            saved.fault = STOPPING
            raise
        finally:
            saved.tried.set()

    async def register(self, url: str, origin: Origin, name: str | None) -> Workflow:
        """Returns once every node can serve. If one cannot, nothing is left registered."""
        store = self._manager.settings.workflow_store
        try:
            source = await self._manager.sources.open(url, origin, store)
        except ModelNotFound as error:
            raise WorkflowNotFound(str(error)) from error
        try:
            workflow = await asyncio.to_thread(_read, source, name)
            if workflow.name in self.by_name:
                raise Conflict(f"Workflow {workflow.name} is already registered.")
        except ServeError:
            await source.close()
            raise
        try:
            for node, settings in workflow.spec.nodes.items():
                workflow.models[node] = await self._start_node(workflow, node, settings, origin)
            for model in workflow.models.values():
                await self._manager.start_or_roll_back(model)
        except ServeError:
            await self._dismantle(workflow, grace_s=0)
            raise
        self.by_name[workflow.name] = workflow
        self.unrestored.pop(workflow.name, None)
        return workflow

    async def unregister(self, name: str) -> None:
        try:
            workflow = self.by_name.pop((await self.find(name)).name)
        except Unavailable:
            del self.unrestored[name]
            return
        await self._dismantle(workflow, self._manager.settings.unregister_model_timeout_s)

    async def _start_node(self, workflow: Workflow, name: str, node: Node, origin: Origin) -> Model:
        manager, source = self._manager, workflow.source
        if node.url:
            # The spec is the API client's text too, so it gets no more trust than the client.
            source = await manager.sources.open(node.url, origin, manager.settings.model_store)
        elif workflow.handler:
            source = Source(source.url, source.folder, name, f"{workflow.handler}:{name}")
        else:
            raise InvalidModel(f"The node {name!r} is not under `models`, and there is no handler.")
        workers = max(1, node.min_workers, node.max_workers)
        keys = {"batchSize": node.batch_size, "maxBatchDelay": node.max_batch_delay}
        model = await manager.add(await manager.build(source, f"{workflow.name}__{name}", keys))
        model.part_of = workflow.name
        model.scale(workers, workers)
        return model

    async def _dismantle(self, workflow: Workflow, grace_s: float) -> None:
        await workflow.drained(grace_s)
        why = f"Its workflow, {workflow.name}, was removed."
        await asyncio.gather(
            *(self._manager.remove(model, why, grace_s) for model in workflow.models.values())
        )
        await workflow.source.close()
        if workflow.source.download:
            workflow.source.download.unlink(missing_ok=True)


def _read(source: Source, name: str | None) -> Workflow:
    try:
        manifest = read_workflow_manifest(source.folder)
        if not (manifest and manifest.spec_file):
            raise ArchiveError(f"It has no {WORKFLOW_MANIFEST} that names a specFile.")
        check_name(name := name or manifest.name or source.name)
    except ArchiveError as error:
        raise InvalidModel(f"{source.url} is not a usable workflow. {error}") from error
    spec = read_workflow_spec(source.folder / manifest.spec_file)
    for warning in spec.warnings:
        log.warning("Workflow %s: %s", name, warning)
    return Workflow(name, source, spec, manifest.handler)


async def _ask(model: Model, request: Request, timeout_ms: int) -> bytes:
    try:
        async with asyncio.timeout(timeout_ms / 1000 or None):
            with Answer(model, request, nested=True) as answer:
                reply = await answer.whole()
    except TimeoutError:
        raise ServeError(f"It did not answer within its timeout-ms of {timeout_ms}.") from None
    if reply.status >= 400:
        raise ServeError(reply.body[:1000].decode(errors="replace"), reply.status)
    return reply.body


def _as_json(result: bytes) -> object:
    try:
        return json.loads(result)
    except (ValueError, RecursionError):
        return result.decode(errors="replace")
