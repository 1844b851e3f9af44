"""CUDA graphs of an encoder's layers, one for each bucket of token counts.

Launching a hundred small kernels takes longer than running them, and a graph is one launch.
"""

import threading
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

Step = Callable[[], None]


class Bucket(NamedTuple):
    tokens: int
    sequences: int


def _buckets() -> list[Bucket]:
    # Four to each doubling, so that no more than a fifth of a pass is filler.
    sizes = [64, 128, 192, *(size << shift for shift in range(6) for size in (256, 320, 384, 448))]
    # The attention kernel starts blocks for each place in the bounds, even an empty one.
    return [Bucket(tokens, min(tokens // 8, 1024)) for tokens in (*sizes, 16_384)]


BUCKETS = _buckets()


def bucket_for(tokens: int, sequences: int) -> Bucket | None:
    """The smallest that holds both."""
    fitting = (size for size in BUCKETS if tokens <= size.tokens and sequences <= size.sequences)
    return next(fitting, None)


class Graphs:
    """Called as `run` is, with packed rows and their bounds."""

    def __init__(
        self, run: Callable[[Tensor, Tensor], Tensor], row: Tensor, record: Callable[[Step], Step]
    ) -> None:
        """`row` has a token's width, dtype and device. `record` returns the replay of a step."""
        self._run = run
        self._lock = threading.Lock()
        largest = BUCKETS[-1]
        # Every graph reads and writes these two, so none holds memory between its replays.
        with torch.inference_mode(False):
            self._rows = torch.zeros(
                1, largest.tokens, len(row), dtype=row.dtype, device=row.device
            )
            self._bounds = torch.zeros(largest.sequences + 1, dtype=torch.int32, device=row.device)
        # Largest first, so that the others fit in the memory that it leaves in their pool.
        with torch.inference_mode():
            self._replays = {size: record(partial(self._step, size)) for size in reversed(BUCKETS)}

    def __call__(self, rows: Tensor, bounds: Tensor) -> Tensor:
        tokens = rows.shape[1]
        bucket = bucket_for(tokens, len(bounds) - 1)
        if bucket is None:
            return self._run(rows, bounds)
        with self._lock:
            self._rows[:, :tokens] = rows
            # The spare sequences are empty, so the spare rows are in no one's attention.
            self._bounds[: len(bounds)] = bounds
            self._bounds[len(bounds) :] = bounds[-1]
            self._replays[bucket]()
            return self._rows[:, :tokens].clone()

    def _step(self, bucket: Bucket) -> None:
        rows = self._rows[:, : bucket.tokens]
        rows.copy_(self._run(rows.clone(), self._bounds[: bucket.sequences + 1].clone()))


class CudaRecorder:
    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._pool = torch.cuda.graph_pool_handle()
        self._stream = torch.cuda.Stream(device)  # type: ignore[no-untyped-call]

    def __call__(self, step: Step) -> Step:
        with torch.cuda.device(self._device):
            # Libraries set themselves up at first use, which cannot be part of a graph.
            torch.cuda.synchronize()
            # A failed capture leaves its stream as the current one, so this puts the usual back.
            with torch.cuda.stream(self._stream):
                step()
                graph = torch.cuda.CUDAGraph()
                # By default, another thread's use of the GPU would fail, and the capture with it.
                with torch.cuda.graph(graph, self._pool, self._stream, "thread_local"):
                    step()
        return graph.replay
