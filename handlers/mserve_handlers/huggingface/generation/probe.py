"""Finds out at load whether a model's sequences can share a batch without changing its answers."""

import torch
from transformers.cache_utils import DynamicCache, DynamicLayer, DynamicSlidingWindowLayer

from mserve_handlers.huggingface.generation.batch import Batch, Row, read_prompt
from mserve_handlers.huggingface.generation.model import LanguageModel
from mserve_handlers.huggingface.generation.order import Order, Piece
from mserve_handlers.huggingface.generation.sequence import Sequence
from mserve_handlers.huggingface.generation.solo import generate_alone

_STEPS = 6
_OPTIONS = {"num_beams": 1, "do_sample": False, "min_new_tokens": _STEPS, "min_length": None}


@torch.inference_mode()
def why_not_batched(model: LanguageModel) -> str | None:
    """Raises if the model cannot generate at all."""
    alone: list[Piece] = []
    for _ in generate_alone(model, _sequence(model, 3, alone)):
        pass
    if "longrope" in str(getattr(model.config, "rope_parameters", "")):
        return "its position encoding depends on the longest sequence in a batch"

    together: list[Piece] = []
    try:
        layers = {type(layer) for layer in DynamicCache(config=model.config).layers}
        if not layers <= {DynamicLayer, DynamicSlidingWindowLayer}:
            return "its cache holds more than keys and values"
        # Without either, a token's position is its column, which padding would shift.
        earlier = _row(model, _sequence(model, 9, []))
        if not (earlier.has_positions or _has_relative_positions(model)):
            return "it cannot be told each sequence's own position"
        batch = Batch(model, [earlier])
        batch.step()
        batch.step()
        batch = Batch(model, [*batch.disband(), _row(model, _sequence(model, 3, together))])
        batch.step()
        batch.step()
    except Exception as error:  # Whatever the model's own code raises.
        return f"a trial batch failed with {type(error).__name__}: {error}"

    tolerance = 1e-3 if model.network.dtype.itemsize == 4 else 0.5
    for got, expected in zip(together, alone, strict=False):
        if not abs((got.logprob or 0) - (expected.logprob or 0)) <= tolerance:
            return "padding changes its answers"
        if got.token != expected.token:
            break  # A tie, after which the two cannot be compared.
    return None


def _has_relative_positions(model: LanguageModel) -> bool:
    is_like_t5 = hasattr(model.config, "relative_attention_num_buckets")
    return is_like_t5 or model.config.model_type in ("bloom", "mpt")


def _sequence(model: LanguageModel, length: int, pieces: list[Piece]) -> Sequence:
    def keep(piece: Piece | Exception) -> None:
        if isinstance(piece, Exception):
            raise piece
        pieces.append(piece)

    order = Order(list(range(5, 5 + length)), _STEPS, _OPTIONS, wants_logprobs=True)
    return Sequence(model, order, 0, keep)


def _row(model: LanguageModel, sequence: Sequence) -> Row:
    reading = read_prompt(model, sequence)
    try:
        while True:
            next(reading)
    except StopIteration as done:
        row: Row = done.value
        return row
