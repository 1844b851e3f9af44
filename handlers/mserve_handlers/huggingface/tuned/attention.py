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


class FirstTokens(NamedTuple):
    """Takes the place of the mask when only each sequence's first token asks.

    No token's key or value is computed. The query is taken back through the key's weights, and
    the value's weights are applied after the tokens are averaged, which gives the same result.
    """

    # The layer's input for all tokens, padded, and which of them are real.
    hidden: Tensor
    real: Tensor
    key: nn.Linear
    value: nn.Linear

    def attend(self, query: Tensor, scale: float | None) -> Tensor:
        """Takes (heads, sequences, head size) and gives (sequences, heads, head size)."""
        heads, _, head_size = query.shape
        # The key's bias adds the same to each of a query's scores, so softmax ignores it.
        asking = (query @ self.key.weight.view(heads, head_size, -1)).transpose(0, 1)
        scores = asking @ self.hidden.mT * (scale or head_size**-0.5)
        shares = scores.masked_fill(~self.real[:, None], -torch.inf).softmax(-1)
        averages = (shares @ self.hidden).transpose(0, 1)
        values = averages @ self.value.weight.view(heads, head_size, -1).mT
        return values.transpose(0, 1) + self.value.bias.view(heads, head_size)


def register() -> None:
    AttentionInterface.register(IMPLEMENTATION, _attend)


def _attend(
    _module: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    sequences: Sequences | FirstTokens,
    scaling: float | None = None,
    **_: Any,
) -> tuple[Tensor, None]:
    """Takes (1, heads, tokens, head size) and gives (1, tokens, heads, head size)."""
    if isinstance(sequences, FirstTokens):
        return sequences.attend(query[0], scaling)[None], None
    query, key, value = (tensor.transpose(1, 2) for tensor in (query, key, value))
    return torch.ops.mserve.packed_attention.default(query, key, value, *sequences, scaling), None


def _on_cpu(
    query: Tensor, key: Tensor, value: Tensor, bounds: Tensor, _longest: int, scale: float | None
) -> Tensor:
    """One call for each stretch of equally long sequences."""
    outputs = []
    done = 0
    for length, run in groupby(end - start for start, end in pairwise(bounds.tolist())):
        if length == 0:
            continue
        count = len(list(run))
        queries, keys, values = (_as_batch(one, done, count, length) for one in (query, key, value))
        output = scaled_dot_product_attention(queries, keys, values, scale=scale)
        outputs.append(output.transpose(1, 2).flatten(0, 1))
        done += count * length
    _, rows, heads, head_size = query.shape
    outputs.append(query.new_zeros(rows - done, heads, head_size))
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
    query: Tensor, key: Tensor, value: Tensor, bounds: Tensor, longest: int, scale: float | None
) -> Tensor:
    """One kernel. Rows past the last bound are left unwritten."""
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
    "(Tensor query, Tensor key, Tensor value, Tensor bounds, SymInt longest, float? scale)"
    " -> Tensor",
)
torch.library.impl(_OPERATOR, "cpu", _on_cpu)
torch.library.impl(_OPERATOR, "cuda", _on_cuda)
torch.library.register_fake(_OPERATOR, lambda query, *_: query.new_empty(query.shape))
