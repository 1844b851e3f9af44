"""The base of handlers whose model has a vocabulary and an `embedding` layer."""

import functools
import string
import unicodedata
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import torch

from mserve_handlers.base import BaseHandler
from mserve_handlers.context import Context
from mserve_handlers.errors import HandlerError
from mserve_handlers.text.contractions import expand_contractions
from mserve_handlers.text.tokens import basic_english, remove_html

_NO_PUNCTUATION = str.maketrans("", "", string.punctuation)


class TextHandler(BaseHandler):
    source_vocab: Any = None
    input_text: Any = None
    tokenizer: Callable[[str], list[str]] = staticmethod(basic_english)

    @functools.cached_property
    def lig(self) -> Any:
        # Captum brings matplotlib with it, and predictions need neither.
        from captum.attr import LayerIntegratedGradients

        return LayerIntegratedGradients(self.model, self.model.embedding)

    def initialize(self, context: Context) -> None:
        super().initialize(context)
        # A constructor's `self.lig = None` must not hide the property.
        vars(self).pop("lig", None)
        # A vocabulary is a pickled object. It is trusted as far as the archive's code is.
        self.source_vocab = torch.load(self.get_source_vocab_path(context), weights_only=False)

    def get_source_vocab_path(self, ctx: Context) -> str:
        name = (ctx.manifest or {}).get("model", {}).get("sourceVocab") or "source_vocab.pt"
        path = Path(ctx.system_properties["model_dir"], name)
        if not path.is_file():
            raise HandlerError(
                f"The archive has no {name}. Save the mapping from tokens to ids with "
                "torch.save(), and add that file with --extra-files."
            )
        return str(path)

    def get_word_token(self, input_tokens: Iterable[str]) -> list[str]:
        # Byte-pair tokenizers mark a leading space with this letter.
        return [token.replace("Ġ", "") for token in input_tokens]

    def summarize_attributions(self, attributions: torch.Tensor) -> torch.Tensor:
        # The axis is the one that softmax picks when given none, as it is in TorchServe.
        shares = attributions.softmax(dim=0 if attributions.ndim in (0, 1, 3) else 1)
        return shares / shares.sum(dim=-1).square().sum().sqrt()

    def _remove_html_tags(self, text: str) -> str:
        return remove_html(text)

    def _expand_contractions(self, text: str) -> str:
        return expand_contractions(text)

    def _remove_accented_characters(self, text: str) -> str:
        return unicodedata.normalize("NFKD", text).encode("ascii", "ignore").decode()

    def _remove_punctuation(self, text: str) -> str:
        return text.translate(_NO_PUNCTUATION)

    # Older handlers call it by this spelling.
    _remove_puncutation = _remove_punctuation

    def _tokenize(self, text: str) -> list[str]:
        return self.tokenizer(text)
