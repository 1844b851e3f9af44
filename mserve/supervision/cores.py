"""How many cores this server may really use."""

import contextlib
import math
from pathlib import Path

import psutil


def usable_cores(cgroup: Path = Path("/sys/fs/cgroup")) -> int:
    """The least of the physical cores, the CPU affinity and the container's quota."""
    limits = [psutil.cpu_count(logical=False) or psutil.cpu_count() or 1]
    if hasattr(psutil.Process, "cpu_affinity"):
        limits.append(len(psutil.Process().cpu_affinity()))
    for files in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        # With no quota, version 2 says "max" and version 1 says -1.
        with contextlib.suppress(OSError, ValueError):
            quota, period = map(int, " ".join((cgroup / f).read_text() for f in files).split())
            if quota > 0:
                limits.append(math.ceil(quota / period))
    return min(limits)
