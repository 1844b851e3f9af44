"""memory_budget: makes room for a model by putting the least recently used ones to sleep."""

import asyncio
import logging
import sys
import time
import weakref
from collections.abc import Awaitable

import psutil

from mserve.models.model import Model, ModelState
from mserve.models.registry import Registry
from mserve.supervision.processes import own_bytes

log = logging.getLogger(__name__)

_CHECK_S = 2.0
_GLANCE_S = 0.02
_LEAST_TURN_S = 1.0  # When all are busy they take turns, and each must get something done.
_PATIENCE_S = 10.0
_BYTES_PER_WEIGHT_BYTE = 1.5  # Until a model has been measured.


class MemoryBudget:
    def __init__(self, registry: Registry, limit_bytes: int | None) -> None:
        self._registry = registry
        self._limit_bytes = limit_bytes
        self._sleepers: list[Model] = []  # Those that want to wake, in order.
        self._has_sleepers = asyncio.Event()
        self._admitting: list[Model] = []  # Those for which room is being made.
        self._measured = weakref.WeakKeyDictionary[Model, int]()
        self._woken_at = weakref.WeakKeyDictionary[Model, float]()
        self._has_warned = False

    def wake(self, model: Model) -> None:
        """Let it start its workers, once there is room."""
        if self._limit_bytes is None:
            model.start_workers()
        else:
            self._sleepers.append(model)
            self._has_sleepers.set()

    async def spare_bytes(self) -> int:
        if self._limit_bytes is None:
            return sys.maxsize
        return self._limit_bytes - await asyncio.to_thread(_family_bytes)

    async def run(self) -> None:
        """One model loads at a time, so that each is measured before the next is admitted."""
        while self._limit_bytes is not None:
            if self._sleepers:
                await self._admit(self._sleepers[0])
                continue
            self._has_sleepers.clear()
            try:
                await asyncio.wait_for(self._has_sleepers.wait(), _CHECK_S)
            except TimeoutError:  # Workers grow as they serve.
                await self._make_room(0, None)

    async def _admit(self, model: Model) -> None:
        self._sleepers.remove(model)
        weights_bytes = await asyncio.to_thread(getattr, model.pool, "weights_bytes")
        guess = int(weights_bytes * _BYTES_PER_WEIGHT_BYTE) * model.min_workers
        self._admitting.append(model)
        await self._make_room(self._measured.get(model, guess), model)
        self._admitting.pop()
        model.start_workers()
        await self._wait_for(model, model.scaled())
        self._woken_at[model] = time.monotonic()

    async def _make_room(self, needs_bytes: int, newcomer: Model | None) -> None:
        while await self.spare_bytes() < needs_bytes:
            awake = [m for m in self._registry if m.state is ModelState.READY and m.can_sleep]
            if newcomer:  # Its callers cannot leave before it has answered them.
                awake = [m for m in awake if not self._called_by(m, [newcomer])]
            if len(awake) <= (0 if newcomer else 1):
                self._warn()
                return
            # A step always ends before its caller, but would only have to be woken again.
            called = {callee for m in self._registry for callee in self._called_by(m, awake)}
            await self._evict(
                min(awake, key=lambda m: (m in called, bool(m.dispatcher.open_jobs), m.used_at))
            )

    async def _evict(self, model: Model) -> None:
        if model.dispatcher.open_jobs:
            await asyncio.sleep(self._woken_at.get(model, 0) + _LEAST_TURN_S - time.monotonic())
        processes = [process for worker in model.pool.ready for process in worker.processes()]
        self._measured[model] = await asyncio.to_thread(own_bytes, processes)
        leaving = set(model.pool.workers)
        model.sleep("memory_budget is reached")
        await self._wait_for(
            model, model.pool.until(lambda: leaving.isdisjoint(model.pool.workers))
        )

    async def _wait_for(self, model: Model, change: Awaitable[object]) -> None:
        """Sleepers that the model calls meanwhile go first, or it could never get there."""
        # A model that hangs must not keep the others asleep.
        deadline, waiting = time.monotonic() + _PATIENCE_S, asyncio.ensure_future(change)
        try:
            while not waiting.done() and time.monotonic() < deadline:
                if self._called_by(model, self._admitting):
                    return  # It needs the very model for which room is being made.
                if callees := self._called_by(model, self._sleepers):
                    await self._admit(callees[0])
                else:
                    await asyncio.wait([waiting], timeout=_GLANCE_S)
        finally:
            waiting.cancel()

    def _called_by(self, caller: Model, among: list[Model]) -> list[Model]:
        return [m for m in among if m is not caller and self._registry.calls.chain(caller, m)]

    def _warn(self) -> None:
        if not self._has_warned:
            self._has_warned = True
            log.warning("memory_budget is too small even with every other model asleep. Raise it.")


def _family_bytes() -> int:
    frontend = psutil.Process()
    return own_bytes([frontend, *frontend.children(recursive=True)])
