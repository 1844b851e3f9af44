"""Runs an encoder's layers on one row of real tokens, and its last layer on first tokens only.

transformers hands whatever a mask function returns to each layer, and on to the attention
function. Ours returns a Packing, so no state is kept between calls.
"""

from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface, AttentionMaskInterface, PreTrainedModel

from mserve_handlers.huggingface.tuned.layouts import Layout

_IMPLEMENTATION = "mserve_packed"
# For each number of rows that it meets, oneDNN compiles and keeps about 2 MB of kernels. Rounding
# that number up to this many binary digits bounds both costs, for 2% more rows on average.
_ROW_DIGITS = 5


@dataclass(frozen=True, slots=True)
class Packing:
    # Each packed token's place in the flattened, padded batch. Filler for rounding comes last.
    places: Tensor
    # Each sequence's first token's place in the packed row.
    firsts: Tensor
    # (sequences, their length) for each stretch of equally long sequences.
    runs: list[tuple[int, int]]
    # In the last layer, where only first tokens ask, the keys and values of all tokens.
    keys_and_values: tuple[Tensor, Tensor] | None = None


def pack(model: PreTrainedModel, layers: nn.ModuleList, layout: Layout, undo: ExitStack) -> None:
    AttentionInterface.register(_IMPLEMENTATION, _attend)
    AttentionMaskInterface.register(_IMPLEMENTATION, _plan)
    undo.callback(model.set_attn_implementation, model.config._attn_implementation or "eager")
    model.set_attn_implementation(_IMPLEMENTATION)
    undo.enter_context(layers[0].register_forward_pre_hook(_unpad))
    undo.enter_context(layers[-1].register_forward_pre_hook(partial(_keep_first_tokens, layout)))
    undo.enter_context(layers[-1].register_forward_hook(_one_row_each))


def _plan(*, attention_mask: Tensor, **_: Any) -> Packing:
    lengths = attention_mask.sum(1)
    places = attention_mask.flatten().nonzero()[:, 0]
    step = 1 << max(0, len(places).bit_length() - _ROW_DIGITS)
    return Packing(
        places=nn.functional.pad(places, (0, -len(places) % step)),
        firsts=lengths.cumsum(0) - lengths,
        runs=[(len(list(run)), length) for length, run in groupby(lengths.tolist())],
    )


def _unpad(_layer: nn.Module, args: tuple[Any, ...]) -> tuple[Any, ...]:
    hidden, packing, *rest = args
    return hidden.flatten(0, 1).index_select(0, packing.places)[None], packing, *rest


def _keep_first_tokens(layout: Layout, layer: nn.Module, args: tuple[Any, ...]) -> tuple[Any, ...]:
    hidden, packing, *rest = args
    keys, values = (layer.get_submodule(name)(hidden) for name in (layout.key, layout.value))
    packing = replace(packing, keys_and_values=(keys, values))
    return hidden.index_select(1, packing.firsts), packing, *rest


def _one_row_each(_layer: nn.Module, _args: tuple[Any, ...], hidden: Tensor) -> Tensor:
    return hidden.transpose(0, 1)


def _attend(
    _module: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    packing: Packing,
    scaling: float | None = None,
    **_: Any,
) -> tuple[Tensor, None]:
    """Takes (1, heads, tokens, head size) and gives (1, tokens, heads, head size)."""
    heads, rows, head_size = query.shape[1:]
    if packing.keys_and_values is not None:
        key, value = (
            tensor.view(1, -1, heads, head_size).transpose(1, 2)
            for tensor in packing.keys_and_values
        )
    outputs = []
    queries_done = keys_done = 0
    for count, length in packing.runs:
        asking = length if packing.keys_and_values is None else 1
        output = scaled_dot_product_attention(
            _as_batch(query, queries_done, count, asking),
            _as_batch(key, keys_done, count, length),
            _as_batch(value, keys_done, count, length),
            scale=scaling,
        )
        outputs.append(output.transpose(1, 2).flatten(0, 1))
        queries_done += count * asking
        keys_done += count * length
    outputs.append(query.new_zeros(rows - queries_done, heads, head_size))
    return torch.cat(outputs)[None], None


def _as_batch(packed: Tensor, start: int, count: int, length: int) -> Tensor:
    """A view of one run as (sequences, heads, length, head size), made in one call for speed."""
    _, heads, _, head_size = packed.shape
    _, head_stride, token_stride, stride = packed.stride()
    return packed.as_strided(
        (count, heads, length, head_size),
        (length * token_stride, head_stride, token_stride, stride),
        packed.storage_offset() + start * token_stride,
    )
