"""Runs an encoder's layers on one row of real tokens, with the padding taken out."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from mserve_handlers.huggingface.tuned.attention import Sequences
from mserve_handlers.huggingface.tuned.graphs import Graphs
from mserve_handlers.huggingface.tuned.layouts import Layout

# For each number of rows that it meets, oneDNN compiles and keeps about 2 MB of kernels. Rounding
# that number up to this many binary digits bounds both costs, for 2% more rows on average.
_ROW_DIGITS = 5


class Packing(NamedTuple):
    # Each packed token's place in the flattened, padded batch. Filler for rounding comes last.
    places: Tensor
    # For each place in the padded batch, its token in the packed row, or else the one before it.
    sources: Tensor
    bounds: Tensor


def plan(mask: Tensor, round_up: bool) -> Packing:
    """`mask` is on the CPU, so a GPU is never waited for. No row of it starts with padding."""
    real = mask.bool()
    places = real.flatten().nonzero()[:, 0]
    if round_up:
        step = 1 << max(0, len(places).bit_length() - _ROW_DIGITS)
        places = nn.functional.pad(places, (0, -len(places) % step))
    sources = real.flatten().cumsum(0).view(real.shape) - 1
    return Packing(places, sources, nn.functional.pad(sources[:, -1] + 1, (1, 0)).int())


def run_layer(layer: nn.Module, rows: Tensor, sequences: Sequences) -> Tensor:
    output: Tensor = layer(rows, sequences)
    return output


class PackedLayers(nn.Module):
    """Stands in for all the layers. With `first_token_only`, it gives one position, not all."""

    def __init__(
        self, layers: nn.ModuleList, layout: Layout, longest: int, first_token_only: bool
    ) -> None:
        super().__init__()
        self.layers = layers
        self.run_layer: Callable[[nn.Module, Tensor, Sequences], Tensor] = run_layer
        self.graphs: Graphs | None = None
        self._layout = layout
        self._longest = longest
        self._first_token_only = first_token_only

    def forward(self, hidden: Tensor, *_: Any, packing: Packing, **__: Any) -> Tensor:
        rows = hidden.flatten(0, 1).index_select(0, packing.places)[None]
        if self._first_token_only and rows.is_cpu and self.graphs is None:
            return self._run_for_first_tokens(rows, packing)
        rows = (self.graphs or self.run)(rows, packing.bounds)
        sources = packing.sources[:, :1] if self._first_token_only else packing.sources
        return nn.functional.embedding(sources, rows[0])

    def run(self, rows: Tensor, bounds: Tensor, count: int | None = None) -> Tensor:
        """All layers, or the first `count`."""
        sequences = Sequences(bounds, self._longest)
        for layer in list(self.layers)[:count]:
            rows = self.run_layer(layer, rows, sequences)
        return rows

    def _run_for_first_tokens(self, rows: Tensor, packing: Packing) -> Tensor:
        rows = self.run(rows, packing.bounds, count=-1)
        last, layout = self.layers[-1], self._layout
        keys, values = (last.get_submodule(name)(rows) for name in (layout.key, layout.value))
        sequences = Sequences(packing.bounds, self._longest, (keys, values))
        return run_layer(last, rows[:, packing.sources[:, 0]], sequences).transpose(0, 1)


def to_device(tensor: Tensor, device: torch.device) -> Tensor:
    """A copy from pinned memory joins the GPU's queue without waiting for what is in it."""
    if tensor.is_cpu and device.type == "cuda":
        tensor = tensor.pin_memory()
    return tensor.to(device, non_blocking=device.type == "cuda")
