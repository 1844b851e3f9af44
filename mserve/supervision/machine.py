"""What this server may really use of its machine, which in a container is less than it sees."""

import contextlib
import math
from pathlib import Path

import psutil

_CGROUP = Path("/sys/fs/cgroup")


def usable_cores(cgroup: Path = _CGROUP) -> int:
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


def spare_memory_bytes(cgroup: Path = _CGROUP) -> int:
    """What could still be taken while leaving a tenth of the machine or container free."""
    machine = psutil.virtual_memory()
    spare = [machine.available - machine.total // 10]
    for limit_file, stat_file, key in (
        ("memory.max", "memory.stat", "anon"),
        ("memory/memory.limit_in_bytes", "memory/memory.stat", "total_rss"),
    ):
        with contextlib.suppress(OSError, ValueError, KeyError):
            limit = int((cgroup / limit_file).read_text())
            used = dict(line.split() for line in (cgroup / stat_file).read_text().splitlines())
            spare.append(limit - limit // 10 - int(used[key]))  # The page cache would give way.
    return int(min(spare))
