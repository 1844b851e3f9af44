"""Turns texts into token ids, within the limits of the model and of one request."""

import inspect
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from transformers import BatchEncoding, PreTrainedModel, PreTrainedTokenizerBase
from transformers.tokenization_utils_base import LARGE_INTEGER

from mserve_handlers.errors import HandlerError
from mserve_handlers.huggingface.bodies import BadInput
from mserve_handlers.huggingface.settings import Settings

# One sequence, unpadded: "input_ids" and whatever else the model takes for each token.
Tokens = dict[str, list[int]]

# For a model that states no limit. Attention's memory is quadratic, so there has to be one.
_ASSUMED_LIMIT = 512
# Tokenising takes over a hundred bytes of memory for each character, so only this many characters
# are read for each token of the limit. Prose has about four.
CHARACTERS_PER_TOKEN = 64
_HOW_TO_TRUNCATE = (
    'Shorten it, send "truncation": true among the parameters, '
    "or set `handler: {truncation: true}` in model-config.yaml."
)


class Text(NamedTuple):
    """One text or a pair of them, and what error messages call it."""

    name: str
    parts: tuple[str, ...]


class Tokenizer:
    def __init__(
        self,
        tokenizer: PreTrainedTokenizerBase,
        model: PreTrainedModel,
        max_length: int | None,
        trained_length: int | None = None,
    ) -> None:
        """`trained_length` replaces the tokenizer's own limit, and `max_length` replaces both."""
        self.plain = tokenizer
        self.limit = _token_limit(tokenizer, model, max_length, trained_length)
        self._max_characters = self.limit * CHARACTERS_PER_TOKEN
        self._vocabulary_size: int | None = getattr(model.config, "vocab_size", None)
        self._usual_side = tokenizer.truncation_side
        self._with_types = (
            "token_type_ids" in tokenizer.model_input_names
            and "token_type_ids" in inspect.signature(model.forward).parameters
        )

    def encode(self, texts: Iterable[Text], settings: Settings) -> list[Tokens]:
        """The sequences of one request."""
        self.plain.truncation_side = settings.truncation_direction or self._usual_side
        sequences = []
        total = 0
        for text in texts:
            sequences.append(self.encode_one(text, settings.truncation))
            total += len(sequences[-1]["input_ids"])
            if total > settings.max_request_tokens and len(sequences) > 1:
                raise BadInput(
                    f"{text.name} brings the request to {total} tokens, but it may have "
                    f"{settings.max_request_tokens}. Send several requests, "
                    "or raise handler.max_request_tokens in model-config.yaml."
                )
        return sequences

    def shorten(self, text: Text, truncation: bool) -> list[str]:
        """Its parts, less what is too far beyond the limit to be worth tokenising."""
        parts = [self._readable(text.name, part, truncation) for part in text.parts]
        if truncation and len(parts) == 2 and self.plain.is_fast:
            parts = self._shorten_pair(parts)
        return parts

    def encode_one(self, text: Text, truncation: bool) -> Tokens:
        tokens: Tokens = dict(self.tokenize(self.shorten(text, truncation), truncation).data)
        count = len(tokens["input_ids"])
        if count > self.limit:
            raise BadInput(
                f"{text.name} has {count} tokens, but the model takes at most {self.limit}. "
                + _HOW_TO_TRUNCATE
            )
        if count == 0:
            raise BadInput(f"{text.name} has no tokens that this model knows. Send some words.")
        return tokens

    @property
    def _keeps_end(self) -> bool:
        return bool(self.plain.truncation_side == "left")

    def _readable(self, name: str, part: str, truncation: bool) -> str:
        """The text itself or, of a huge one, a piece that holds all that truncation would keep."""
        size = self._max_characters
        if len(part) <= size:
            return part
        piece = part[-size:] if self._keeps_end else part[:size]
        count = len(self.tokenize([piece], truncation=False)["input_ids"])
        # Twice the limit, so that the word that was cut in two is far from the tokens kept.
        if count < 2 * self.limit:
            raise BadInput(
                f"{name} has {len(part)} characters, but at most {size} are read for the model's "
                f"{self.limit} tokens, and those gave only {count}. Shorten it, or remove its "
                "long runs of blanks or unbroken letters."
            )
        if not truncation:
            raise BadInput(
                f"{name} has {len(part)} characters, with {count} tokens in just {size} of them, "
                f"but the model takes at most {self.limit} tokens. {_HOW_TO_TRUNCATE}"
            )
        return piece

    def _shorten_pair(self, parts: list[str]) -> list[str]:
        """Cut text that truncation would drop anyway.

        Left to itself, the tokenizer pairs every dropped window of one text with every dropped
        window of the other, which takes gigabytes for two texts of 30 kB.
        """
        if min(map(len, parts)) <= self.limit:
            return parts
        spans = self.plain(
            parts, add_special_tokens=False, return_offsets_mapping=True, verbose=False
        )["offset_mapping"]
        shortest = min(map(len, spans))
        shortened = []
        for part, offsets in zip(parts, spans, strict=True):
            # The longer text stays longer, because an odd token of room goes to it.
            keep = self.limit * (2 if len(offsets) == shortest else 3)
            if len(offsets) > keep:
                part = part[offsets[-keep][0] :] if self._keeps_end else part[: offsets[keep][0]]
            shortened.append(part)
        return shortened

    def tokenize(self, parts: Sequence[str], truncation: bool) -> BatchEncoding:
        """With no check of the length."""
        encoded: BatchEncoding = self.plain(
            *parts,
            truncation=truncation,
            max_length=self.limit if truncation else None,
            return_token_type_ids=self._with_types,
            return_attention_mask=False,
            verbose=False,
        )
        if self._vocabulary_size:
            refuse_strays(self.plain, encoded["input_ids"], self._vocabulary_size)
        return encoded


def refuse_strays(tokenizer: PreTrainedTokenizerBase, ids: list[int], vocabulary_size: int) -> None:
    """A tokenizer may know more tokens than its model. On a GPU, one would end the worker."""
    if (token := max(ids, default=0)) >= vocabulary_size:
        raise BadInput(
            f"The text holds {tokenizer.convert_ids_to_tokens(token)!r}, which the tokenizer reads "
            f"as token {token}, but the model's are 0 to {vocabulary_size - 1}. Remove it."
        )


def _token_limit(
    tokenizer: PreTrainedTokenizerBase,
    model: PreTrainedModel,
    max_length: int | None,
    trained_length: int | None,
) -> int:
    positions = _positions(model)
    if max_length is None:
        usual = trained_length or tokenizer.model_max_length
        stated = [n for n in (positions, usual) if 0 < n < LARGE_INTEGER]
        return int(min(stated, default=_ASSUMED_LIMIT))
    if 0 < positions < max_length:
        raise HandlerError(
            f"In model-config.yaml, handler.max_length is {max_length}, but the model has "
            f"positions for {positions} tokens. Lower it, or leave it out."
        )
    if max_length < (least := tokenizer.num_special_tokens_to_add(pair=True) + 2):
        raise HandlerError(
            f"In model-config.yaml, handler.max_length is {max_length}, which leaves no room "
            f"beside the model's special tokens. Raise it to {least} or more."
        )
    return max_length


def _positions(model: PreTrainedModel) -> int:
    """How many tokens the model has positions for; not positive if it does not say."""
    positions: int = getattr(model.config, "max_position_embeddings", None) or 0
    table = getattr(getattr(model.base_model, "embeddings", None), "position_embeddings", None)
    # RoBERTa and its kin number their positions from just after the padding token's.
    padding: int | None = getattr(table, "padding_idx", None)
    return positions if padding is None else positions - padding - 1
