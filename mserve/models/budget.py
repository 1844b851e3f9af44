"""memory_budget: makes room for a model by putting the least recently used ones to sleep."""

import asyncio
import contextlib
import logging
import sys
import time
import weakref
from collections.abc import Iterable

import psutil

from mserve.models.model import Model, ModelState
from mserve.supervision.processes import own_bytes

log = logging.getLogger(__name__)

_CHECK_S = 2.0
_LEAST_TURN_S = 1.0  # When all are busy they take turns, and each must get something done.
_PATIENCE_S = 10.0
_BYTES_PER_WEIGHT_BYTE = 1.5  # Until a model has been measured.


class MemoryBudget:
    def __init__(self, models: Iterable[Model], limit_bytes: int | None) -> None:
        self._models = models
        self._limit_bytes = limit_bytes
        self._sleepers: asyncio.Queue[Model] = asyncio.Queue()
        self._measured = weakref.WeakKeyDictionary[Model, int]()
        self._woken_at = weakref.WeakKeyDictionary[Model, float]()
        self._has_warned = False

    def wake(self, model: Model) -> None:
        """Let it start its workers, once there is room."""
        if self._limit_bytes is None:
            model.start_workers()
        else:
            self._sleepers.put_nowait(model)

    async def spare_bytes(self) -> int:
        if self._limit_bytes is None:
            return sys.maxsize
        return self._limit_bytes - await asyncio.to_thread(_family_bytes)

    async def run(self) -> None:
        """One model loads at a time, so that each is measured before the next is admitted."""
        while self._limit_bytes is not None:
            try:
                model = await asyncio.wait_for(self._sleepers.get(), _CHECK_S)
            except TimeoutError:  # Workers grow as they serve.
                await self._make_room(0, keep=1)
                continue
            weights_bytes = await asyncio.to_thread(getattr, model.pool, "weights_bytes")
            guess = int(weights_bytes * _BYTES_PER_WEIGHT_BYTE) * model.min_workers
            await self._make_room(self._measured.get(model, guess), keep=0)
            model.start_workers()
            # A model that hangs while it loads must not keep the others asleep.
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(model.scaled(), _PATIENCE_S)
            self._woken_at[model] = time.monotonic()

    async def _make_room(self, needs_bytes: int, keep: int) -> None:
        while await self.spare_bytes() < needs_bytes:
            awake = [m for m in self._models if m.state is ModelState.READY and m.can_sleep]
            if len(awake) <= keep:
                self._warn()
                return
            await self._evict(min(awake, key=lambda m: (bool(m.dispatcher.open_jobs), m.used_at)))

    async def _evict(self, model: Model) -> None:
        if model.dispatcher.open_jobs:
            await asyncio.sleep(self._woken_at.get(model, 0) + _LEAST_TURN_S - time.monotonic())
        processes = [process for worker in model.pool.ready for process in worker.processes()]
        self._measured[model] = await asyncio.to_thread(own_bytes, processes)
        model.sleep("memory_budget is reached")
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(model.pool.until(lambda: not model.pool.workers), _PATIENCE_S)

    def _warn(self) -> None:
        if not self._has_warned:
            self._has_warned = True
            log.warning("memory_budget is too small even with every other model asleep. Raise it.")


def _family_bytes() -> int:
    frontend = psutil.Process()
    return own_bytes([frontend, *frontend.children(recursive=True)])
