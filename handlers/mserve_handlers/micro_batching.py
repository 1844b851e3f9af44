"""Overlapping a handler's three stages, by running slices of a batch through them in threads."""

import threading
from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any

from mserve_handlers.base import BaseHandler, respond
from mserve_handlers.context import Context
from mserve_handlers.errors import HandlerError

STAGES = ("preprocess", "inference", "postprocess")


class MicroBatching:
    """Assign one to a handler's `handle`. `parallelism` gives the threads of each stage."""

    def __init__(
        self,
        parent_handler: BaseHandler,
        micro_batch_size: int = 1,
        parallelism: Mapping[str, int] | None = None,
    ) -> None:
        self.handler = parent_handler
        self.micro_batch_size = micro_batch_size
        self._current = threading.local()
        self._pools: dict[str, ThreadPoolExecutor] = {}
        self._parallelism: dict[str, int] = {}
        self.parallelism = parallelism or {}

    @property
    def parallelism(self) -> dict[str, int]:
        return dict(self._parallelism)

    @parallelism.setter
    def parallelism(self, parallelism: Mapping[str, int]) -> None:
        for stage, threads in parallelism.items():
            if stage not in STAGES or not isinstance(threads, int) or threads < 1:
                raise HandlerError(
                    f"Cannot use '{stage}: {threads!r}' as parallelism. "
                    f"Give 1 or more threads to any of {', '.join(STAGES)}."
                )
        self._parallelism.update(parallelism)
        self.shutdown()
        self._pools = {
            stage: ThreadPoolExecutor(self._parallelism.get(stage, 1), stage) for stage in STAGES
        }

    def __call__(self, data: list[Any], context: Context) -> Any:
        return respond(self.handler, data, context, self.handle)

    def handle(self, data: list[Any]) -> list[Any]:
        size = self.micro_batch_size
        if not isinstance(size, int) or size < 1:
            raise HandlerError(f"micro_batch_size must be a whole number from 1, not {size!r}.")
        slices = [data[start : start + size] for start in range(0, len(data), size)]
        futures = [self._start(index, rows) for index, rows in enumerate(slices)]
        # Even after a failure, no slice may still be running when the next batch takes the context.
        wait(futures)
        results = []
        for rows, future in zip(slices, futures, strict=True):
            own = future.result()
            if len(slices) > 1 and len(own) != len(rows):
                raise HandlerError(
                    f"postprocess() returned {len(own)} results for a micro-batch of "
                    f"{len(rows)}. Return one for each request."
                )
            results.extend(own)
        return results

    def get_micro_batch_idx(self) -> int | None:
        """Inside a stage, the position of its slice in the batch."""
        return getattr(self._current, "index", None)

    def shutdown(self) -> None:
        for pool in self._pools.values():
            pool.shutdown()

    def _start(self, index: int, rows: list[Any]) -> Future[Any]:
        future: Future[Any] = Future()
        future.set_result(rows)
        for stage, pool in self._pools.items():
            future = pool.submit(self._run, stage, index, future)
        return future

    def _run(self, stage: str, index: int, previous: Future[Any]) -> Any:
        self._current.index = index
        return getattr(self.handler, stage)(previous.result())
