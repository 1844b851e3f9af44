"""Keeps a worker's numerical libraries to its share of the cores."""

import os
import sys

_EXPLICIT = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")


class ThreadShare:
    """Gives way to a count set in the environment, or by the handler through torch."""

    def __init__(self, count: int | None) -> None:
        self._count = None if any(name in os.environ for name in _EXPLICIT) else count
        if self._count:
            os.environ["OMP_NUM_THREADS"] = str(self._count)  # For libraries yet to be imported.
            self._set(self._count)

    def change(self, count: int) -> None:
        torch = sys.modules.get("torch")
        if self._count and not (torch and torch.get_num_threads() != self._count):
            self._count = count
            self._set(count)

    @staticmethod
    def _set(count: int) -> None:
        if "numpy" in sys.modules:
            from threadpoolctl import threadpool_limits

            threadpool_limits(count, "blas")
        if torch := sys.modules.get("torch"):
            torch.set_num_threads(count)
