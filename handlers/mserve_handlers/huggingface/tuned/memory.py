"""Gives back the memory of weights that have been replaced."""

import ctypes
import mmap

from torch import Tensor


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
