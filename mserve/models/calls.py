"""Connects a handler's calls to other models. They enter like any request, and batch with them."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from mserve import wire
from mserve.errors import ServeError
from mserve.ids import new_request_id
from mserve.models.answer import Answer
from mserve.models.model import Model
from mserve.models.registry import Registry
from mserve.models.triton.service import from_json
from mserve.scheduling.job import Job
from mserve.supervision.worker import WorkerProcess
from mserve_handlers.calls import LOAD, PROBE, UNLOAD

if TYPE_CHECKING:
    from mserve.models.tracing import Tracer

# Carries out a model's call to load or unload another.
OnChange = Callable[[Model, WorkerProcess, wire.CallModel], Awaitable[None]]


@dataclass(eq=False)
class _OpenCall:
    caller: Model
    worker: WorkerProcess
    message: wire.CallModel
    on_behalf_of: list[Job]

    def reply(self, reply: wire.Reply) -> None:
        self.worker.answer_call(wire.CallResult(self.message.id, reply))

    def fail(self, problem: str, status: int) -> None:
        callee = self.message.model
        # A failure further down already starts with its own path.
        rest = problem if problem.startswith(f"{callee} -> ") else f"{callee}: {problem}"
        self.reply(wire.Reply(0, status, error=f"{self.caller.name} -> {rest}"))


class Switchboard:
    def __init__(self, registry: Registry, tracer: "Tracer | None", on_change: OnChange) -> None:
        self._on_change = on_change
        self._tracer = tracer
        self._registry = registry
        self._open: dict[_OpenCall, asyncio.Task[None]] = {}

    def connect(self, caller: Model, worker: WorkerProcess, message: wire.CallModel) -> None:
        jobs = caller.dispatcher.jobs_in(worker, message.batch_id)
        call = _OpenCall(caller, worker, message, jobs)
        self._open[call] = asyncio.create_task(self._carry(call))
        self._end_if_pointless(call)

    def jobs_ended(self) -> None:
        """A call lives no longer than the requests that it serves, and so shares their deadline."""
        for call in list(self._open):
            self._end_if_pointless(call)

    def worker_lost(self, worker: WorkerProcess) -> None:
        for call in [call for call in self._open if call.worker is worker]:
            self._open.pop(call).cancel()

    def _end_if_pointless(self, call: _OpenCall) -> None:
        if call.on_behalf_of and all(job.withdrawn for job in call.on_behalf_of):
            self._open.pop(call).cancel()
            call.fail("The caller's own request has passed its deadline, or was cancelled.", 504)

    async def _carry(self, call: _OpenCall) -> None:
        try:
            # Other handlers choose their calls' content types, and may pass on a client's.
            if call.message.content_type in (LOAD, UNLOAD) and call.caller.source.is_triton:
                await self._on_change(call.caller, call.worker, call.message)
                call.reply(wire.Reply(0, 200))
                return
            callee = await self._registry.route_once_open(call.message.model, call.message.version)
            if call.message.content_type == PROBE:
                call.reply(wire.Reply(0, 200, error=callee.dispatcher.refusal))
                return
            if cycle := self._registry.calls.chain(callee, call.caller):
                names = " -> ".join(model.name for model in (call.caller, *cycle))
                raise ServeError(f"The calls form a cycle, which could never end: {names}.")
            await self._relay(call, callee)
        except ServeError as error:
            call.fail(str(error), error.status)
        finally:
            self._open.pop(call, None)

    async def _relay(self, call: _OpenCall, callee: Model) -> None:
        message = call.message
        headers = [(b"Content-Type", message.content_type.encode())] if message.content_type else []
        headers += self._tracer.headers_for_call(call.on_behalf_of) if self._tracer else ()
        request = wire.Request(new_request_id(), message.body, message.content_type, headers)
        finish = from_json(callee, request)
        with (
            self._registry.calls.waiting(call.caller, callee),
            Answer(callee, request, asked_version=message.version, nested=True) as answer,
        ):
            while True:
                reply = await answer.next()
                if reply.status >= 400:
                    raise ServeError(reply.body[:2000].decode(errors="replace"), reply.status)
                if finish:
                    finish(reply)
                call.reply(reply)
                if reply.final:
                    return
