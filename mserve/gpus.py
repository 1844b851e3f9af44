"""Reads the visible GPUs through NVML, which neither imports torch nor initialises CUDA."""

import os
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class GpuUsage:
    utilisation_percent: float
    used_bytes: int
    total_bytes: int


class Gpus:
    def __init__(self, limit: int | None = None) -> None:
        self._handles = [] if limit == 0 else _visible_handles()[:limit]

    def __len__(self) -> int:
        return len(self._handles)

    def usage(self, gpu_id: int) -> GpuUsage:
        """Raises if the driver cannot tell."""
        import pynvml

        handle = self._handles[gpu_id]
        memory = pynvml.nvmlDeviceGetMemoryInfo(handle)
        return GpuUsage(pynvml.nvmlDeviceGetUtilizationRates(handle).gpu, memory.used, memory.total)


def _visible_handles() -> list[Any]:
    import pynvml

    handles = []
    try:
        pynvml.nvmlInit()
        every = map(str, range(pynvml.nvmlDeviceGetCount()))
        for name in os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(every)).split(","):
            if name.strip().isdigit():
                handles.append(pynvml.nvmlDeviceGetHandleByIndex(int(name)))
            else:
                handles.append(pynvml.nvmlDeviceGetHandleByUUID(name.strip()))
    except pynvml.NVMLError:
        pass  # No driver, or an entry that names no device, where CUDA stops reading too.
    return handles
