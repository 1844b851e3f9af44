"""Runs sequences through a model, on the fastest path that gives the plain model's answers."""

from collections.abc import Sequence
from enum import StrEnum
from functools import partial

import torch
from transformers import PreTrainedModel

from mserve_handlers.huggingface.passes import pad, plan_passes
from mserve_handlers.huggingface.tokens import Tokens
from mserve_handlers.huggingface.tuned.encoder import NotTuned, tune

# Tokens in one forward pass, padding included. A CPU is fully used by a few short sequences, so
# small passes cost it nothing and save padding. The tuned path computes no padding.
_TUNED_TOKENS = 2048
_SORTED_TOKENS = {"cpu": 256, "cuda": 16_384}
_ONE_SEQUENCE = 0
# On logits. Softmax at most halves a change in them, and sigmoid quarters it.
_TOLERANCE = 1e-4


class Path(StrEnum):
    TUNED = "tuned"
    SORTED = "sorted"
    SINGLE = "single"


class Runner:
    def __init__(self, model: PreTrainedModel, probe: Sequence[Tokens], accelerate: bool) -> None:
        """Choose a path by trying it on `probe`, sequences of mixed length. This also warms up."""
        self._model = model
        self._device = model.device
        self._pad_id: int | None = getattr(model.config, "pad_token_id", None)
        self.path, self.detail, self._max_tokens = self._choose(probe, accelerate)

    def logits(self, sequences: Sequence[Tokens]) -> torch.Tensor:
        """One row for each sequence, in the order given, on the CPU."""
        return self._run(sequences, self._max_tokens)

    def _choose(self, probe: Sequence[Tokens], accelerate: bool) -> tuple[Path, str, int]:
        expected = self._run(probe, _ONE_SEQUENCE)
        if self._pad_id is None:
            return Path.SINGLE, "config.json has no pad_token_id to batch with", _ONE_SEQUENCE
        agrees = partial(self._agrees, probe, expected)

        reason = "handler.accelerate is false"
        if accelerate:
            try:
                return Path.TUNED, tune(self._model, agrees), _TUNED_TOKENS
            except NotTuned as refusal:
                reason = str(refusal)
        if agrees():
            return Path.SORTED, reason, _SORTED_TOKENS[self._device.type]
        return Path.SINGLE, "padding changes this model's answers", _ONE_SEQUENCE

    def _agrees(self, probe: Sequence[Tokens], expected: torch.Tensor) -> bool:
        together = self._run(probe, _TUNED_TOKENS)
        return torch.allclose(together, expected, rtol=0, atol=_TOLERANCE)

    @torch.inference_mode()
    def _run(self, sequences: Sequence[Tokens], max_tokens: int) -> torch.Tensor:
        order: list[int] = []
        outputs = []
        for group in plan_passes([len(tokens["input_ids"]) for tokens in sequences], max_tokens):
            batch = pad([sequences[index] for index in group], self._pad_id or 0)
            inputs = {name: tensor.to(self._device) for name, tensor in batch.items()}
            outputs.append(self._model(**inputs, return_dict=True).logits)
            order += group
        return torch.cat(outputs).cpu()[torch.tensor(order).argsort()]
