"""Keeps the weights of all of a model's workers to two copies: the file's and a faster one."""

import ctypes
import fcntl
import mmap
import os
import weakref
from pathlib import Path

from torch import Tensor


class Claim:
    """The right to keep private weights. One worker of a model has it, until that worker ends."""

    def __init__(self, model_folder: Path) -> None:
        self._descriptor = os.open(model_folder, os.O_RDONLY)
        weakref.finalize(self, os.close, self._descriptor)
        self._is_won = False

    def is_newly_won(self) -> bool:
        """Cheap to ask again, so a worker that outlives the holder takes its place."""
        if self._is_won:
            return False
        try:
            fcntl.flock(self._descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:
            return False
        self._is_won = True
        return True


def discard(weight: Tensor) -> None:
    """Release the pages that lie wholly inside `weight`, which must never be read again.

    Freeing the tensor is not enough: transformers maps a checkpoint as one piece, and all of it
    stays in the process for as long as any weight in it is used.
    """
    start = weight.data_ptr() + -weight.data_ptr() % mmap.PAGESIZE
    size = (weight.data_ptr() + weight.nbytes - start) // mmap.PAGESIZE * mmap.PAGESIZE
    if size > 0 and weight.is_contiguous():
        libc = ctypes.CDLL(None)
        libc.madvise(ctypes.c_void_p(start), ctypes.c_size_t(size), mmap.MADV_DONTNEED)
