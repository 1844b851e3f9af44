"""The keys and values of several sequences side by side, each padded on the left."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor
from transformers.cache_utils import DynamicCache, DynamicLayer

# In every tensor here the first dimension is the row, and the last but one is the position.
_SPARE_POSITIONS = 64


def stack(rows: Sequence[Tensor], spare: int = 0) -> Tensor:
    """Joins tensors of different lengths so that their last positions line up."""
    width = max(row.shape[-2] for row in rows)
    first = rows[0]
    stacked = first.new_zeros(len(rows), *first.shape[1:-2], width + spare, first.shape[-1])
    for index, row in enumerate(rows):
        stacked[index, ..., width - row.shape[-2] : width, :] = row[0]
    return stacked


def tensors_in(cache: DynamicCache) -> list[Tensor]:
    """Each layer's keys and then its values."""
    layers: list[Any] = cache.layers
    return [tensor for layer in layers for tensor in (layer.keys, layer.values)]


def stacked_cache(rows: Sequence[Sequence[Tensor]]) -> DynamicCache:
    """From one result of `tensors_in` for each row."""
    buffers = [stack(same, _SPARE_POSITIONS) for same in zip(*rows, strict=True)]
    cache = DynamicCache()
    cache.layers = [_RoomyLayer(*pair) for pair in zip(buffers[::2], buffers[1::2], strict=True)]
    return cache


class _RoomyLayer(DynamicLayer):
    """Writes into spare room, where its base class would copy the whole cache for each token."""

    def __init__(self, keys: Tensor, values: Tensor) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.lazy_initialization(keys, values)
        self._buffers = [keys, values]
        self._show(keys.shape[-2] - _SPARE_POSITIONS)

    def update(
        self, key_states: Tensor, value_states: Tensor, *args: Any, **kwargs: Any
    ) -> tuple[Tensor, Tensor]:
        start = self.get_seq_length()
        end = start + key_states.shape[-2]
        if end > self._buffers[0].shape[-2]:
            self._buffers = [stack(old.chunk(len(old)), _SPARE_POSITIONS) for old in self._buffers]
        for buffer, new in zip(self._buffers, (key_states, value_states), strict=True):
            buffer[..., start:end, :] = new
        return self._show(end)

    def _show(self, length: int) -> tuple[Tensor, Tensor]:
        keys, values = self.keys, self.values = [each[..., :length, :] for each in self._buffers]
        return keys, values
