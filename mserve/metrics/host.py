"""Samples the machine, under TorchServe's names."""

import logging
import shutil
from collections.abc import Callable, Iterator
from typing import NamedTuple

import psutil

from mserve.gpus import Gpus

log = logging.getLogger(__name__)


class Reading(NamedTuple):
    name: str
    unit: str
    value: float
    labels: dict[str, str]


class HostProbes:
    """A probe that fails costs one warning and its own readings, and nothing else."""

    def __init__(self, gpus: Gpus) -> None:
        self._gpus = gpus
        self._warned: set[str] = set()
        psutil.cpu_percent()  # It reports on the time since its last call.

    def read(self) -> list[Reading]:
        probes: dict[str, Callable[[], Iterator[Reading]]] = {
            "CPU and memory": _cpu_and_memory,
            "disk": _disk,
            "GPU": self._gpu,
        }
        readings: list[Reading] = []
        for name, probe in probes.items():
            try:
                readings += probe()
            except (OSError, psutil.Error) as error:
                if name not in self._warned:
                    self._warned.add(name)
                    log.warning("There are no %s metrics for now, because of %r.", name, error)
        return readings

    def _gpu(self) -> Iterator[Reading]:
        for gpu_id in range(len(self._gpus)):
            if (usage := self._gpus.usage(gpu_id)) is None:
                continue
            labels = {"DeviceId": str(gpu_id)}
            full = 100 * usage.used_bytes / usage.total_bytes
            yield Reading("GPUUtilization", "Percent", usage.utilisation_percent, labels)
            yield Reading("GPUMemoryUtilization", "Percent", full, labels)
            yield Reading("GPUMemoryUsed", "Megabytes", usage.used_bytes / 2**20, labels)


def _cpu_and_memory() -> Iterator[Reading]:
    memory = psutil.virtual_memory()
    yield Reading("CPUUtilization", "Percent", psutil.cpu_percent(), {})
    yield Reading("MemoryUtilization", "Percent", memory.percent, {})
    yield Reading("MemoryUsed", "Megabytes", memory.used / 2**20, {})
    yield Reading("MemoryAvailable", "Megabytes", memory.available / 2**20, {})


def _disk() -> Iterator[Reading]:
    disk = shutil.disk_usage("/")
    yield Reading("DiskUtilization", "Percent", 100 * disk.used / (disk.used + disk.free), {})
    yield Reading("DiskUsage", "Gigabytes", disk.used / 2**30, {})
    yield Reading("DiskAvailable", "Gigabytes", disk.free / 2**30, {})
