"""Has glibc reuse the memory of large bodies.

By default it returns each to the kernel, and the next then costs a page fault for every 4 KB:
more than all of its copying (benchmarks: `echo-1mb`, and the 50 MB cases).
"""

import ctypes

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_MMAP_MAX = -1, -3, -4
_HIGHEST_MMAP_THRESHOLD = 32 << 20
_COPIES_OF_A_BODY = 4
_MOST_KEPT_BYTES = 1 << 30


def reuse_freed_memory(largest_body_bytes: int) -> None:
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_MMAP_THRESHOLD, _HIGHEST_MMAP_THRESHOLD)
        if largest_body_bytes > _HIGHEST_MMAP_THRESHOLD:
            mallopt(_M_MMAP_MAX, 0)
        kept = max(2 * _HIGHEST_MMAP_THRESHOLD, _COPIES_OF_A_BODY * largest_body_bytes)
        mallopt(_M_TRIM_THRESHOLD, min(kept, _MOST_KEPT_BYTES))
