"""Whether a faster path gives the plain model's numbers."""

from collections.abc import Sequence

import torch
from torch import Tensor

# On logits and hidden states. Softmax at most halves a change in them, and sigmoid quarters it.
_ABSOLUTE = 1e-4
# Rounding errors grow with the largest value. A real fault changes values by about their own size.
_OF_LARGEST = {torch.float32: 1e-5, torch.float16: 2e-2, torch.bfloat16: 1e-1}


def agree(found: Sequence[Tensor], expected: Sequence[Tensor], dtype: torch.dtype) -> bool:
    """`dtype` is the one that the model computes in."""
    if dtype is torch.float32 and _may_use_tf32():
        dtype = torch.float16  # TF32 has as many digits.
    return len(found) == len(expected) and all(
        one.shape == other.shape
        and (one - other).abs().max()
        <= max(_ABSOLUTE, _OF_LARGEST[dtype] * float(other.abs().max()))
        for one, other in zip(found, expected, strict=True)
    )


def _may_use_tf32() -> bool:
    try:
        return torch.get_float32_matmul_precision() != "highest"
    except RuntimeError:  # torch will not say, once a backend's own fp32_precision has lowered it.
        return True
