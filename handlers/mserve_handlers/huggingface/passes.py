"""Shares sequences out among forward passes, so that memory is bounded and padding is small."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar

import numpy as np
import torch

from mserve_handlers.huggingface.tokens import Tokens

Item = TypeVar("Item")


def gather(items: Iterable[Item], enough: int, size: Callable[[Item], int]) -> Iterator[list[Item]]:
    """Consecutive items, given up as soon as their sizes add up to `enough`."""
    group: list[Item] = []
    total = 0
    for item in items:
        group.append(item)
        total += size(item)
        if total >= enough:
            yield group
            group, total = [], 0
    if group:
        yield group


def length_of(tokens: Tokens) -> int:
    return len(tokens["input_ids"])


def plan_passes(lengths: Sequence[int], max_tokens: int) -> Iterator[list[int]]:
    """Indices by rising length, in groups of at most `max_tokens` once padded, or else alone."""
    group: list[int] = []
    for index in sorted(range(len(lengths)), key=lengths.__getitem__):
        if group and (len(group) + 1) * lengths[index] > max_tokens:
            yield group
            group = []
        group.append(index)
    if group:
        yield group


def pad(sequences: Sequence[Tokens], pad_id: int) -> dict[str, torch.Tensor]:
    """A model's keyword arguments, padded on the right."""
    lengths = np.array([length_of(tokens) for tokens in sequences])
    real = np.arange(lengths.max()) < lengths[:, None]
    batch = {"attention_mask": real.astype(np.int64)}
    for name in sequences[0]:
        batch[name] = np.full(real.shape, pad_id if name == "input_ids" else 0, np.int64)
        batch[name][real] = [value for tokens in sequences for value in tokens[name]]
    return {name: torch.from_numpy(array) for name, array in batch.items()}
