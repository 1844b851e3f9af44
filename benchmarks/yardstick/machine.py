"""Names the hardware and the software that a run used."""

import os
import platform
import re
from collections.abc import Iterable
from pathlib import Path

import psutil

from benchmarks.yardstick.places import evaluate, venv_of

PACKAGES = {
    "mserve": ("mserve", "torch"),
    "mserve-builtin": ("mserve", "torch"),
    "torchserve-quiet": ("torchserve",),
    "mosec-onnx": ("mosec", "onnxruntime"),
    "triton": ("nvidia-pytriton",),
}


def hardware() -> str:
    named = re.search(r"^model name\s*: (.+)", Path("/proc/cpuinfo").read_text(), re.M)
    return (
        f"{len(os.sched_getaffinity(0))} cores of {named[1] if named else platform.machine()}, "
        f"{psutil.virtual_memory().total / 2**30:.0f} GB of memory, "
        f"Python {platform.python_version()}"
    )


def versions(servers: Iterable[str]) -> list[str]:
    found = set()
    for server in servers:
        for package in PACKAGES.get(server, (server,)):
            version = evaluate(venv_of(server), f"importlib.metadata.version({package!r})")
            found.add(f"{package} {version}")
    return sorted(found)
