"""Attention over sequences that lie end to end in one row. It is one operator to torch.compile."""

from itertools import groupby, pairwise
from typing import Any, NamedTuple, cast

import torch
from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface

IMPLEMENTATION = "mserve_packed"
_OPERATOR = "mserve::packed_attention"
_FLASH_CAPABILITY = (8, 0)


class Sequences(NamedTuple):
    """Takes the place of the mask, which transformers hands from a layer to its attention."""

    # Where each sequence starts, and then where the last one ends, as int32.
    bounds: Tensor
    # No sequence is longer.
    longest: int
    # When only each sequence's first token asks, the keys and values of all tokens.
    keys_and_values: tuple[Tensor, Tensor] | None = None


def register() -> None:
    AttentionInterface.register(IMPLEMENTATION, _attend)


def _attend(
    _module: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    sequences: Sequences,
    scaling: float | None = None,
    **_: Any,
) -> tuple[Tensor, None]:
    """Takes (1, heads, tokens, head size) and gives (1, tokens, heads, head size)."""
    query, key, value = (tensor.transpose(1, 2) for tensor in (query, key, value))
    firsts_only = sequences.keys_and_values is not None
    if sequences.keys_and_values is not None:
        key, value = (tensor.view(1, -1, *query.shape[2:]) for tensor in sequences.keys_and_values)
    output = torch.ops.mserve.packed_attention.default(
        query, key, value, sequences.bounds, sequences.longest, scaling, firsts_only
    )
    return output, None


def _on_cpu(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    bounds: Tensor,
    _longest: int,
    scale: float | None,
    firsts_only: bool,
) -> Tensor:
    """One call for each stretch of equally long sequences."""
    outputs = []
    queries_done = keys_done = 0
    for length, run in groupby(end - start for start, end in pairwise(bounds.tolist())):
        if length == 0:
            continue
        count = len(list(run))
        asking = 1 if firsts_only else length
        output = scaled_dot_product_attention(
            _as_batch(query, queries_done, count, asking),
            _as_batch(key, keys_done, count, length),
            _as_batch(value, keys_done, count, length),
            scale=scale,
        )
        outputs.append(output.transpose(1, 2).flatten(0, 1))
        queries_done += count * asking
        keys_done += count * length
    _, rows, heads, head_size = query.shape
    outputs.append(query.new_zeros(rows - queries_done, heads, head_size))
    return torch.cat(outputs)[None]


def _as_batch(packed: Tensor, start: int, count: int, length: int) -> Tensor:
    """A view of one stretch as (sequences, heads, length, head size), in one call for speed."""
    _, _, heads, head_size = packed.shape
    _, token_stride, head_stride, stride = packed.stride()
    return packed.as_strided(
        (count, heads, length, head_size),
        (length * token_stride, head_stride, token_stride, stride),
        packed.storage_offset() + start * token_stride,
    )


def _on_cuda(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    bounds: Tensor,
    longest: int,
    scale: float | None,
    _firsts_only: bool,
) -> Tensor:
    """One kernel, in which every token asks. Rows past the last bound are left unwritten."""
    if _has_flash(query):
        output = torch.ops.aten._flash_attention_forward(
            *(query[0], key[0], value[0], bounds, bounds, longest, longest),
            dropout_p=0.0,
            is_causal=False,
            return_debug_mask=False,
            scale=scale,
        )[0][None]
    else:
        output = torch.ops.aten._efficient_attention_forward(
            *(query, key, value, None, bounds, bounds, longest, longest),
            dropout_p=0.0,
            custom_mask_type=0,
            scale=scale,
        )[0]
    return cast(Tensor, output.contiguous())


def _has_flash(query: Tensor) -> bool:
    return (
        query.dtype is not torch.float32
        and torch.cuda.get_device_capability(query.device) >= _FLASH_CAPABILITY
    )


torch.library.define(
    _OPERATOR,
    "(Tensor query, Tensor key, Tensor value, Tensor bounds, SymInt longest, float? scale, "
    "bool firsts_only) -> Tensor",
)
torch.library.impl(_OPERATOR, "cpu", _on_cpu)
torch.library.impl(_OPERATOR, "cuda", _on_cuda)
torch.library.register_fake(_OPERATOR, lambda query, *_: query.new_empty(query.shape))
