"""Reads the visible GPUs through NVML, which neither imports torch nor initialises CUDA."""

import contextlib
import logging
import os
from dataclasses import dataclass
from typing import Any

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class GpuUsage:
    utilisation_percent: float
    used_bytes: int
    total_bytes: int


class Gpus:
    """A GPU's id is its position among the visible ones, as in CUDA."""

    def __init__(self, limit: int | None = None) -> None:
        visible = [] if limit == 0 else _visible()[:limit]
        self.names = [name for name, _ in visible]  # As CUDA_VISIBLE_DEVICES spells them.
        self._handles = [handle for _, handle in visible]
        self._has_warned = False

    def __len__(self) -> int:
        return len(self._handles)

    def usage(self, gpu_id: int) -> GpuUsage | None:
        """None if the driver cannot tell, which costs one warning."""
        import pynvml

        try:
            memory = pynvml.nvmlDeviceGetMemoryInfo(self._handles[gpu_id])
        except Exception as error:  # A driver and its bindings of different ages raise anything.
            if not self._has_warned:
                self._has_warned = True
                log.warning("GPU %d cannot be measured, so it has no metrics: %r", gpu_id, error)
            return None
        busy = 0
        with contextlib.suppress(Exception):  # MIG devices do not report it.
            busy = pynvml.nvmlDeviceGetUtilizationRates(self._handles[gpu_id]).gpu
        return GpuUsage(busy, memory.used, memory.total)

    def memory_of(self, pids: set[int], gpu_id: int) -> int:
        """0 where NVML does not list them, as in a container with its own process ids."""
        import pynvml

        with contextlib.suppress(Exception):
            processes = pynvml.nvmlDeviceGetComputeRunningProcesses(self._handles[gpu_id])
            return sum(p.usedGpuMemory for p in processes if p.pid in pids)
        return 0


def _visible() -> list[tuple[str, Any]]:
    import pynvml

    found = []
    # No driver, or an entry that names no device, at which CUDA stops reading too.
    with contextlib.suppress(pynvml.NVMLError):
        pynvml.nvmlInit()
        every = ",".join(map(str, range(pynvml.nvmlDeviceGetCount())))
        for name in map(str.strip, os.environ.get("CUDA_VISIBLE_DEVICES", every).split(",")):
            if name.isdecimal():
                found.append((name, pynvml.nvmlDeviceGetHandleByIndex(int(name))))
            else:
                found.append((name, pynvml.nvmlDeviceGetHandleByUUID(name)))
    return found
