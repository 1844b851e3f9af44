"""Has glibc reuse the memory of large bodies.

By default it returns each to the kernel, and the next then costs a page fault for every 4 KB:
more than all of its copying (benchmark: `echo-1mb`).
"""

import ctypes

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_REUSED_UP_TO_BYTES = 32 << 20
_KEPT_BYTES = 64 << 20


def reuse_freed_memory() -> None:
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_MMAP_THRESHOLD, _REUSED_UP_TO_BYTES)
        mallopt(_M_TRIM_THRESHOLD, _KEPT_BYTES)
