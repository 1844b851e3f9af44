"""Finds the processes that the drill started, orphans included."""

import contextlib
import ctypes
import sys

import psutil

MB = 1 << 20


def alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def adopt_orphans() -> None:
    """Stay the ancestor of all that a server starts, so that its orphans can be found."""
    set_child_subreaper = 36
    if sys.platform != "linux" or ctypes.CDLL(None).prctl(set_child_subreaper, 1, 0, 0, 0):
        sys.exit("the drill needs Linux (PR_SET_CHILD_SUBREAPER)")


def processes() -> list[psutil.Process]:
    """The drill's living descendants: the only processes that it ever signals."""
    return [p for p in psutil.Process().children(recursive=True) if alive(p)]


def own(pid: int) -> psutil.Process | None:
    return next((p for p in processes() if p.pid == pid), None)


def memory() -> float:
    total = 0
    for process in processes():
        with contextlib.suppress(psutil.NoSuchProcess):
            total += process.memory_info().rss
    return total / MB
