"""Runs an encoder's layers on one row of real tokens, with the padding taken out."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from mserve_handlers.huggingface.tuned.attention import FirstTokens, Sequences
from mserve_handlers.huggingface.tuned.graphs import Graphs
from mserve_handlers.huggingface.tuned.layouts import Layout

# For each number of rows that it meets, oneDNN compiles and keeps about 2 MB of kernels. Rounding
# that number up to this many binary digits bounds both costs, for 2% more rows on average.
_ROW_DIGITS = 5


class Packing(NamedTuple):
    real: Tensor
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
    return Packing(real, places, sources, nn.functional.pad(sources[:, -1] + 1, (1, 0)).int())


def run_layer(layer: nn.Module, rows: Tensor, sequences: Sequences) -> Tensor:
    output: Tensor = layer(rows, sequences)
    return output


class PackedLayers(nn.Module):
    """Stands in for all the layers. With `first_token_only`, it gives one position, not all."""

    def __init__(
        self, layers: nn.ModuleList, layout: Layout, longest: int, first_token_only: bool
    ) -> None:
        super().__init__()
        self.run_layer: Callable[[nn.Module, Tensor, Sequences], Tensor] = run_layer
        self.graphs: Graphs | None = None
        self._longest = longest
        self._first_token_only = first_token_only
        # On a GPU, a last layer inside the graph costs less than a smaller one outside it.
        is_shortened = first_token_only and next(layers.parameters()).is_cpu
        self.whole = layers[:-1] if is_shortened else layers
        self.last = _FirstTokensLayer(layers[-1], layout) if is_shortened else None

    def __getstate__(self) -> dict[str, Any]:
        """CUDA graphs cannot be copied or pickled, so a copy of a model runs without them."""
        return self.__dict__ | {"graphs": None}

    def forward(self, hidden: Tensor, *_: Any, packing: Packing, **__: Any) -> Tensor:
        rows = hidden.flatten(0, 1).index_select(0, packing.places)[None]
        rows = (self.graphs or self.run)(rows, packing.bounds)
        if self.last is not None:
            return self.last.forward(rows[0], packing)
        sources = packing.sources[:, :1] if self._first_token_only else packing.sources
        return nn.functional.embedding(sources, rows[0])

    def run(self, rows: Tensor, bounds: Tensor) -> Tensor:
        sequences = Sequences(bounds, self._longest)
        for layer in self.whole.children():
            rows = self.run_layer(layer, rows, sequences)
        return rows


class _FirstTokensLayer(nn.Module):
    def __init__(self, layer: nn.Module, layout: Layout) -> None:
        super().__init__()
        self.layer = layer
        self._key_and_value: Any = [
            layer.get_submodule(name) for name in (layout.key, layout.value)
        ]
        for name in (layout.key, layout.value):
            layer.set_submodule(name, nn.Identity())

    def forward(self, rows: Tensor, packing: Packing) -> Tensor:
        hidden = nn.functional.embedding(packing.sources, rows)
        firsts = FirstTokens(hidden, packing.real, *self._key_and_value)
        output: Tensor = self.layer(hidden[None, :, 0].contiguous(), firsts)
        return output.transpose(0, 1)


def to_device(tensor: Tensor, device: torch.device) -> Tensor:
    """A copy from pinned memory joins the GPU's queue without waiting for what is in it."""
    if tensor.is_cpu and device.type == "cuda":
        tensor = tensor.pin_memory()
    return tensor.to(device, non_blocking=device.type == "cuda")
