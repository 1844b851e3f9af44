"""Advances many sequences by one token in one forward pass. They may join and leave at any step."""

from collections.abc import Generator
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from transformers.cache_utils import Cache, DynamicCache, EncoderDecoderCache
from transformers.modeling_outputs import BaseModelOutput

from mserve_handlers.huggingface.generation.cache import stack, stacked_cache, tensors_in
from mserve_handlers.huggingface.generation.model import LanguageModel
from mserve_handlers.huggingface.generation.sequence import Sequence

# A longer prompt is read in parts, between which the other sequences carry on.
_PROMPT_CHUNK_TOKENS = 256


@dataclass
class Row:
    sequence: Sequence
    tokens: Tensor  # The decoder's, of which all but the last are in the cache.
    processors: Any
    sampler: torch.Generator | None
    # The names under which this version of transformers gives this model its extra inputs.
    cache_argument: str
    has_positions: bool
    # While the row is in no batch: its cache, and an encoder's output with the cache made from it.
    past: list[Tensor] = field(default_factory=list)
    source: list[Tensor] = field(default_factory=list)

    def advance(self, logits: Tensor) -> None:
        """Picks the next token as `generate` would. A failure ends this sequence alone."""
        try:
            scores = logits[None].to(torch.float32, copy=True)
            for process in self.processors:  # Calling the list would inspect each one's signature.
                scores = process(self.tokens, scores)
            if self.sampler:
                token = torch.multinomial(scores.softmax(-1), 1, generator=self.sampler)
            else:
                token = scores.argmax(-1, keepdim=True)
            self.tokens = torch.cat([self.tokens, token], dim=1)
            self.sequence.accept(int(token))
        except Exception as error:
            self.sequence.fail(error)


def read_prompt(model: LanguageModel, sequence: Sequence) -> Generator[None, None, Row]:
    """Yields between forward passes, and returns the row with its first token."""
    tokens, processors, config, inputs = sequence.generate(custom_generate=_hand_over)
    cache_argument = next((n for n, value in inputs.items() if isinstance(value, Cache)), None)
    if cache_argument is None:
        raise TypeError("it keeps no cache of keys and values")
    positions = inputs.get("position_ids")
    sampler = torch.Generator(model.device).manual_seed(sequence.order.seed)
    row = Row(
        sequence,
        tokens,
        processors,
        sampler if config.do_sample else None,
        cache_argument,
        positions is not None,
    )
    # With no config it keeps every position, even in the layers that have a sliding window.
    past, cross = DynamicCache(), DynamicCache()
    if model.has_encoder:
        inputs[cache_argument] = EncoderDecoderCache(past, cross)
        logits = model.network(decoder_input_ids=tokens, **inputs).logits
        row.source = [inputs["encoder_outputs"].last_hidden_state, *tensors_in(cross)]
    else:
        inputs |= {cache_argument: past, "attention_mask": None}
        for start in range(0, tokens.shape[1], _PROMPT_CHUNK_TOKENS):
            if start:
                yield
            chunk = slice(start, start + _PROMPT_CHUNK_TOKENS)
            if positions is not None:
                inputs["position_ids"] = positions[:, chunk]
            logits = model.network(input_ids=tokens[:, chunk], **inputs).logits
    row.past = tensors_in(past)
    row.advance(logits[0, -1])
    return row


def _hand_over(
    network: Any,
    input_ids: Tensor,
    logits_processor: Any,
    stopping_criteria: Any,
    generation_config: Any,
    **inputs: Any,
) -> Any:
    """Stands in for the loop of `generate`, to get what it has prepared for that loop."""
    return input_ids, logits_processor, generation_config, inputs


class Batch:
    """A fixed set of rows. To change the set, disband it and make another."""

    def __init__(self, model: LanguageModel, rows: list[Row]) -> None:
        self.rows = rows
        self._model = model
        self._past = stacked_cache([row.past for row in rows])
        self._lengths = [row.past[0].shape[-2] for row in rows]
        self._source: list[Tensor] = []
        self._inputs: dict[str, Any] = {rows[0].cache_argument: self._past, "use_cache": True}
        if model.has_encoder:
            encoded = stack([row.source[0] for row in rows])
            cross = stacked_cache([row.source[1:] for row in rows])
            self._source = [encoded, *tensors_in(cross)]
            self._inputs |= {
                rows[0].cache_argument: EncoderDecoderCache(self._past, cross),
                "encoder_outputs": BaseModelOutput(encoded),
                "attention_mask": self._mask([row.source[0].shape[-2] for row in rows]),
            }
        for row in rows:
            row.past, row.source = [], []

    def step(self) -> None:
        """If this raises, no row has advanced, and the batch can still be disbanded."""
        lengths = [length + 1 for length in self._lengths]
        prefix = "decoder_" if self._model.has_encoder else ""
        inputs = {
            f"{prefix}input_ids": torch.cat([row.tokens[:, -1:] for row in self.rows]),
            f"{prefix}attention_mask": self._mask(lengths),
        }
        if self.rows[0].has_positions:
            inputs["position_ids"] = torch.tensor(self._lengths, device=self._model.device)[:, None]
        logits = self._model.network(**self._inputs, **inputs).logits
        self._lengths = lengths
        for row, scores in zip(self.rows, logits[:, -1], strict=True):
            row.advance(scores)

    def disband(self) -> list[Row]:
        """The rows that have not ended, each with a view of its own part of the cache."""
        past, width = tensors_in(self._past), max(self._lengths)
        for at, (row, length) in enumerate(zip(self.rows, self._lengths, strict=True)):
            source_length = len(row.sequence.order.prompt)
            row.past = [each[at : at + 1, ..., width - length : width, :] for each in past]
            row.source = [each[at : at + 1, ..., -source_length:, :] for each in self._source]
        return [row for row in self.rows if not row.sequence.ended]

    def _mask(self, lengths: list[int]) -> Tensor:
        device = self._model.device
        from_the_end = torch.arange(max(lengths), 0, -1, device=device)
        return (from_the_end <= torch.tensor(lengths, device=device)[:, None]).long()
