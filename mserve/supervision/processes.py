"""Measures processes that may end at any moment."""

import contextlib
from collections.abc import Callable, Iterable

import psutil


def total(processes: Iterable[psutil.Process], measure: Callable[[psutil.Process], float]) -> float:
    readings = []
    for process in processes:
        with contextlib.suppress(psutil.Error):
            readings.append(measure(process))
    return sum(readings)


def cpu_s(processes: Iterable[psutil.Process]) -> float:
    return total(processes, lambda process: sum(process.cpu_times()[:2]))


def own_bytes(processes: Iterable[psutil.Process]) -> int:
    """PSS, in which shared pages count once in all. It reads the kernel's maps, and is slow."""
    return int(total(processes, lambda process: process.memory_full_info().pss))
