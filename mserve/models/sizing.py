"""Looks at every model a few times a second, and grows it, shrinks it or puts it to sleep."""

import asyncio
import logging
import time
from collections.abc import Iterable
from dataclasses import dataclass

import psutil

from mserve.models.budget import MemoryBudget
from mserve.models.model import Model, ModelState
from mserve.supervision.autoscaling import Autoscaler, Demand, room_for_workers
from mserve.supervision.machine import spare_memory_bytes
from mserve.supervision.processes import cpu_s, own_bytes
from mserve.supervision.supervisor import Supervisor

log = logging.getLogger(__name__)

_GLANCE_S = 0.2
_CPU_SAMPLE_S = 0.2
_NO_ROOM_PAUSE_S = 2.0


@dataclass
class _Watch:
    autoscaler: Autoscaler
    may_grow_at: float = 0.0


class Sizer:
    def __init__(
        self, models: Iterable[Model], supervisor: Supervisor, budget: MemoryBudget
    ) -> None:
        self._models = models
        self._supervisor = supervisor
        self._budget = budget
        self._watches: dict[Model, _Watch] = {}

    async def run(self) -> None:
        while True:
            await asyncio.sleep(_GLANCE_S)
            serving = [model for model in self._models if model.state is ModelState.READY]
            self._watches = {m: self._watches.get(m) or _new_watch(m) for m in serving}
            for model, watch in self._watches.items():
                await self._review(model, watch)

    async def _review(self, model: Model, watch: _Watch) -> None:
        now, dispatcher, pool = time.monotonic(), model.dispatcher, model.pool
        if 0 < model.settings.sleep_after_s < now - model.used_at and not dispatcher.open_jobs:
            model.sleep("it is idle")
        if model.min_workers >= model.max_workers or not _is_settled(model):
            return
        backlog_s = dispatcher.longest_wait_s(now) - model.settings.max_batch_delay_ms / 1000
        wanted = watch.autoscaler.wanted(
            Demand(pool.target, dispatcher.busy_workers, backlog_s), now
        )
        wanted = max(model.min_workers, min(model.max_workers, wanted))
        if wanted > pool.target:
            if now < watch.may_grow_at:
                return
            room = await self._room_for(model)
            watch.may_grow_at = 0 if room else now + _NO_ROOM_PAUSE_S
            # The model may have been scaled by hand meanwhile.
            wanted = max(pool.target, min(wanted, pool.target + room, model.max_workers))
        if wanted != pool.target and _is_settled(model):
            log.info("Scaling %s from %d to %d workers.", model.name, pool.target, wanted)
            pool.scale(wanted)

    async def _room_for(self, model: Model) -> int:
        workers = max(1, len(model.pool.ready))
        own = [process for worker in model.pool.ready for process in worker.processes()]
        everyone = [psutil.Process(), *(p for w in self._supervisor.workers for p in w.processes())]
        before = cpu_s(own), cpu_s(everyone)
        await asyncio.sleep(_CPU_SAMPLE_S)
        own_cores = max(0.0, cpu_s(own) - before[0]) / _CPU_SAMPLE_S
        all_cores = max(0.0, cpu_s(everyone) - before[1]) / _CPU_SAMPLE_S
        spare_bytes = min(spare_memory_bytes(), await self._budget.spare_bytes())
        own_memory = await asyncio.to_thread(own_bytes, own)
        spare_cores = self._supervisor.cores - all_cores
        return room_for_workers(
            spare_cores, own_cores / workers, spare_bytes, own_memory // workers
        )


def _new_watch(model: Model) -> _Watch:
    settings = model.settings
    return _Watch(Autoscaler(settings.scale_up_after_ms / 1000, settings.scale_down_after_s))


def _is_settled(model: Model) -> bool:
    pool = model.pool
    return (
        model.state is ModelState.READY
        and not model.dispatcher.closing
        and len(pool.ready) == pool.target
    )
