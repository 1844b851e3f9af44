"""A loaded model that generates text, and the facts about it that the rest needs."""

import functools
from collections.abc import Mapping
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoModelForSeq2SeqLM

from mserve_handlers.errors import HandlerError
from mserve_handlers.huggingface.checkpoint import Checkpoint
from mserve_handlers.huggingface.generation.linears import load_tuned
from mserve_handlers.huggingface.generation.order import Order
from mserve_handlers.huggingface.generation.settings import Settings
from mserve_handlers.huggingface.generation.text import Detokenizer
from mserve_handlers.huggingface.tuned.kernels import Kernel
from mserve_handlers.huggingface.tuned.memory import Claim

# Each order gives its own length, and `generate` must return one sequence and keep a plain cache.
_FIXED_OPTIONS = {
    "max_length": None,
    "max_time": None,
    "stop_strings": None,
    "num_return_sequences": 1,
    "return_dict_in_generate": False,
    "use_cache": True,
    "cache_implementation": None,
}


class LanguageModel:
    def __init__(self, checkpoint: Checkpoint, settings: Settings) -> None:
        self.device = checkpoint.device
        self.has_encoder = bool(checkpoint.config.is_encoder_decoder)
        self.tokenizer = checkpoint.load_tokenizer()
        auto_class = AutoModelForSeq2SeqLM if self.has_encoder else AutoModelForCausalLM
        load = functools.partial(checkpoint.load_model, auto_class, settings.dtype)
        self.network: Any
        if settings.accelerate and self.device.type == "cpu" and settings.dtype == "float32":
            self._claim = Claim(checkpoint.folder)
            self.network, self.kernel = load_tuned(load, may_copy=self._claim.is_newly_won())
        else:
            self.network, self.kernel = load(), Kernel.PLAIN
        if not self.network.can_generate():
            raise HandlerError(
                f"{type(self.network).__name__} cannot generate. Check handler.task."
            )

        defaults = self.network.generation_config
        self.end_tokens = _as_list(defaults.eos_token_id)
        self.stops: list[str] = _as_list(defaults.stop_strings)
        if defaults.pad_token_id is None and self.end_tokens:
            defaults.pad_token_id = self.end_tokens[0]  # Or each request would log a warning.
        self.config = self.network.config.get_text_config(decoder=True)
        self.vocabulary_size: int = self.network.get_input_embeddings().num_embeddings
        bytes_per_token = _cache_width(self.config) * self.network.dtype.itemsize
        self.max_cache_tokens: int = (settings.max_cache_mb << 20) // bytes_per_token

        spaced = self.tokenizer.encode("a , b")
        untidied = self.tokenizer.decode(spaced, clean_up_tokenization_spaces=False)
        self._tidies_spaces = self.tokenizer.decode(spaced) != untidied

    def option(self, options: Mapping[str, Any], name: str) -> Any:
        """A generation option as a request gives it, or else as the model does."""
        return options.get(name, getattr(self.network.generation_config, name, None))

    def generate(self, prompt: list[int], **options: Any) -> Any:
        tokens = torch.tensor([prompt], device=self.device)
        return self.network.generate(
            input_ids=tokens, attention_mask=torch.ones_like(tokens), **options | _FIXED_OPTIONS
        )

    def detokenizer(self, order: Order) -> Detokenizer:
        preceding = order.prompt if order.continues_prompt and not self.has_encoder else []
        tidy = self._tidies_spaces if order.tidy_spaces is None else order.tidy_spaces
        return Detokenizer(self.tokenizer, preceding, tidy)


def _as_list(value: Any) -> list[Any]:
    if value is None:
        return []
    return list(value) if isinstance(value, list | tuple) else [value]


def _cache_width(config: Any) -> int:
    """How many numbers a token adds to the cache: a key and a value in each layer."""
    width = getattr(config, "hidden_size", 1024)
    if heads := getattr(config, "num_attention_heads", None):
        head_width = getattr(config, "head_dim", None) or width // heads
        width = head_width * (getattr(config, "num_key_value_heads", None) or heads)
    return int(2 * width * getattr(config, "num_hidden_layers", 32))
