"""Attributes a text model's output to its tokens, through their embeddings."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from mserve_handlers.huggingface.explain.integration import Attribution, Work, integrate
from mserve_handlers.huggingface.tokens import Tokens

# Picks the number to explain out of a model's output, for each row of the batch.
Pick = Callable[[Any], Tensor]


class TokenAttributor:
    def __init__(
        self,
        model: PreTrainedModel,
        tokenizer: PreTrainedTokenizerBase,
        chunk_tokens: int,
        layer: nn.Module | None = None,
        **forward_options: Any,
    ) -> None:
        """Attributes to the output of `layer`, or else to the word embeddings."""
        self._model = model
        self._chunk_tokens = chunk_tokens
        self._layers = [layer] if layer else _word_embeddings(model)
        self._options = {"return_dict": True, **forward_options}
        blanks = (tokenizer.pad_token_id, tokenizer.eos_token_id, tokenizer.unk_token_id, 0)
        self._blank_id = next(blank for blank in blanks if blank is not None)
        # An unknown token stands for a word, so unlike the other special ones it is blanked.
        self._kept_ids = set(tokenizer.all_special_ids) - {tokenizer.unk_token_id}
        # A decoder's classifier refuses a batch unless it knows the padding token.
        self._batches = getattr(model.config, "pad_token_id", 0) is not None or model.can_generate()

    def predict(self, tokens: Tokens) -> Any:
        with torch.no_grad():
            return self._forward(tokens, 1, lambda embedded: embedded)

    def attribute(self, tokens: Tokens, pick: Pick, steps: int) -> Work[Attribution]:
        """One value for each token, against the same sequence with its words made padding."""
        ids = tokens["input_ids"]
        blanked = [token if token in self._kept_ids else self._blank_id for token in ids]
        point = self._embed(tokens)
        baseline = self._embed({**tokens, "input_ids": blanked})

        def score(points: Tensor) -> Tensor:
            return pick(self._forward(tokens, len(points), lambda _: points))

        per_chunk = max(1, self._chunk_tokens // point.shape[1]) if self._batches else 1
        attribution = yield from integrate(score, point, baseline, steps, per_chunk)
        # Models with windowed attention pad the sequence before they embed it.
        return attribution._replace(values=attribution.values.sum(-1)[: len(ids)])

    def _embed(self, tokens: Tokens) -> Tensor:
        def stop(embedded: Tensor) -> Tensor:
            raise _Embedded(embedded)

        try:
            with torch.no_grad():
                self._forward(tokens, 1, stop)
        except _Embedded as reached:
            embedded: Tensor = reached.args[0]
            return embedded
        raise RuntimeError(f"{type(self._model).__name__} never calls its input embeddings.")

    def _forward(self, tokens: Tokens, rows: int, replace: Callable[[Tensor], Tensor]) -> Any:
        inputs = {
            name: torch.tensor([values] * rows, device=self._model.device)
            for name, values in tokens.items()
        }
        inputs["attention_mask"] = torch.ones_like(inputs["input_ids"])
        is_first = True

        # Later calls embed something else: a decoder's input, or GPT-2's token types.
        def hook(_layer: nn.Module, _arguments: Any, embedded: Tensor) -> Tensor:
            nonlocal is_first
            was_first, is_first = is_first, False
            return replace(embedded) if was_first else embedded

        hooks = [layer.register_forward_hook(hook) for layer in self._layers]
        try:
            return self._model(**inputs, **self._options)
        finally:
            for handle in hooks:
                handle.remove()


class _Embedded(Exception):
    """Ends a forward pass at its embeddings, which it carries."""


def _word_embeddings(model: PreTrainedModel) -> list[nn.Module]:
    """An encoder-decoder model names one table, but calls other modules that share its weight."""
    table = model.get_input_embeddings()
    weight = getattr(table, "weight", None)
    twins = (m for m in model.modules() if isinstance(m, nn.Embedding) and m.weight is weight)
    return list({table, *twins})
