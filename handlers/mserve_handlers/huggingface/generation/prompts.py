"""Turns a request's text into tokens, and holds it to the lengths that the model can take."""

from collections.abc import Mapping, Sequence
from typing import Any

from jinja2 import TemplateError
from transformers import PreTrainedTokenizerBase

from mserve_handlers.huggingface.bodies import BadInput
from mserve_handlers.huggingface.generation.model import LanguageModel
from mserve_handlers.huggingface.generation.settings import Settings
from mserve_handlers.huggingface.tokens import refuse_strays

_LENGTH_IF_UNKNOWN = 2048
# Tokenising costs far more memory than the text does, so a hopeless prompt is refused before it.
_MAX_CHARACTERS_PER_TOKEN = 100


class Prompts:
    """For one thread at a time. Its tokenizer is its own, as a source language changes it."""

    def __init__(
        self, model: LanguageModel, tokenizer: PreTrainedTokenizerBase, settings: Settings
    ) -> None:
        self.model = model
        self.tokenizer = tokenizer
        self.settings = settings
        positions = getattr(model.config, "max_position_embeddings", None)
        declared = tokenizer.model_max_length
        self.max_length: int = positions or (declared if declared < 1e7 else _LENGTH_IF_UNKNOWN)
        self._limit = f"the model takes {self.max_length:,} tokens"
        if settings.max_length and not (positions and positions < settings.max_length):
            self.max_length = settings.max_length
            self._limit = f"handler.max_length allows {self.max_length:,} tokens"

    def check_count(self, count: int) -> None:
        if not 1 <= count <= self.settings.max_inputs:
            raise BadInput(
                f"The request asks for {count:,} texts. Ask for 1 to {self.settings.max_inputs:,}, "
                "or raise handler.max_inputs."
            )

    def encode(self, text: str, keep: int | None = None, keep_end: bool = False) -> list[int]:
        """With `keep`, a longer text is cut to that many tokens."""
        if keep:
            keep = min(keep, self.max_length)
            reach = keep * _MAX_CHARACTERS_PER_TOKEN
            text = text[-reach:] if keep_end else text[:reach]
        self.tokenizer.truncation_side = "left" if keep_end else "right"
        return self._tokens(text, truncation=bool(keep), max_length=keep)

    def encode_chat(self, messages: Sequence[dict[str, str]]) -> list[int]:
        if not self.tokenizer.chat_template:
            raise BadInput(
                "This model has no chat template, so it cannot take messages. Use /v1/completions, "
                "or add a chat_template.jinja to the model's files."
            )
        try:
            text = self.tokenizer.apply_chat_template(
                list(messages), add_generation_prompt=True, tokenize=False
            )
        except TemplateError as error:
            raise BadInput(f"The model's chat template refuses these messages: {error}") from error
        return self._tokens(str(text), add_special_tokens=False)

    def new_tokens(self, prompt: list[int], options: Mapping[str, Any], usual: int) -> int:
        """How many tokens may follow. A default shrinks to fit, but a number asked for must fit."""
        length, size = len(prompt), self.model.vocabulary_size
        if not prompt:
            raise BadInput("The prompt is empty. Send some text for the model to start from.")
        if (stray := next((token for token in prompt if not 0 <= token < size), None)) is not None:
            raise BadInput(
                f"The prompt has the token {stray}, but the model's are 0 to {size - 1}."
            )
        # An encoder-decoder's output has positions of its own, and begins with a start token.
        before = 1 if self.model.has_encoder else length
        if length > self.max_length or before >= self.max_length:
            raise BadInput(f"The prompt has {length:,} tokens, but {self._limit}. Shorten it.")

        asked: int | None = options.get("max_new_tokens")
        if asked and before + asked > self.max_length:
            raise BadInput(
                f"The prompt has {length:,} tokens and up to {asked:,} more are asked for, but "
                f"{self._limit}. Ask for at most {self.max_length - before:,}."
            )
        beams = self.model.option(options, "num_beams") or 1
        capacity = self.model.max_cache_tokens
        cache_room = capacity // beams - length
        if cache_room < (asked or 1):
            raise BadInput(
                f"The request needs room for {(length + (asked or 1)) * beams:,} tokens, but the "
                f"cache holds {capacity:,}. Shorten it, or raise handler.max_cache_mb."
            )
        return asked or min(
            self._default(options, before) or usual, self.max_length - before, cache_room
        )

    def _default(self, options: Mapping[str, Any], before: int) -> int | None:
        total = self.model.option(options, "max_length") or 0
        configured: int | None = self.model.option(options, "max_new_tokens")
        return self.settings.max_new_tokens or configured or max(total - before, 0)

    def _tokens(self, text: str, **options: Any) -> list[int]:
        if len(text) > self.max_length * _MAX_CHARACTERS_PER_TOKEN:
            raise BadInput(
                f"The prompt has {len(text):,} characters, but {self._limit}. Shorten it."
            )
        tokens = list(self.tokenizer.encode(text, verbose=False, **options))
        refuse_strays(self.tokenizer, tokens, self.model.vocabulary_size)
        return tokens
