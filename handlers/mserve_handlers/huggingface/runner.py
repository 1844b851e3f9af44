"""Runs sequences through a model, on the fastest path that gives the plain model's answers."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from enum import StrEnum
from functools import partial
from typing import Any

import torch
from torch import Tensor
from transformers import PreTrainedModel

from mserve_handlers.compiling import Compiled
from mserve_handlers.errors import HandlerError
from mserve_handlers.huggingface.agreement import agree
from mserve_handlers.huggingface.checkpoint import Checkpoint
from mserve_handlers.huggingface.passes import gather, length_of, pad, plan_passes
from mserve_handlers.huggingface.tokens import Tokens
from mserve_handlers.huggingface.tuned.encoder import NotTuned, TunedEncoder, tune
from mserve_handlers.huggingface.tuned.memory import Claim
from mserve_handlers.huggingface.tuned.packing import to_device

# Takes a padded batch, which is on the CPU, as keywords.
Forward = Callable[..., Any]
# Runs one pass, and keeps of each sequence the rows that its task needs, all of one width.
Reader = Callable[[Forward, dict[str, Tensor]], Iterable[Tensor]]

# Tokens in one forward pass, padding included. A CPU is fully used by a few short sequences, so
# small passes cost it nothing and save padding. The tuned path computes no padding.
_TUNED_TOKENS = {"cpu": 2048, "cuda": 32_768}
_SORTED_TOKENS = {"cpu": 256, "cuda": 16_384}
_ONE_SEQUENCE = 0
# A GPU is started on this many tokens, and works on them while the next requests are tokenised.
_HEAD_START_TOKENS = 4096


class Path(StrEnum):
    TUNED = "tuned"
    SORTED = "sorted"
    SINGLE = "single"


class Runner:
    def __init__(
        self,
        checkpoint: Checkpoint,
        model: PreTrainedModel,
        read: Reader,
        probe: Sequence[Tokens],
        *,
        accelerate: bool,
        first_token_only: bool,
    ) -> None:
        """Choose a path by trying it on `probe`, sequences of mixed length. This also warms up."""
        self._read = read
        self._device, self._dtype = model.device, model.dtype
        self._pad_id: int | None = getattr(model.config, "pad_token_id", None)
        self._end_id = model.config.eos_token_id if model.config.is_encoder_decoder else None
        self._probe = probe
        self._forward: Forward = partial(_plain_forward, model)
        self._expected = self._run(self._forward, probe, _ONE_SEQUENCE)
        if not all(rows.isfinite().all() for rows in self._expected):
            raise HandlerError(
                f"The model's outputs in {self._dtype} are not finite. If handler.dtype is "
                "float16, use bfloat16 or float32. Otherwise its weights are damaged."
            )
        self._path, self._reason, self._max_tokens = self._choose(
            model, accelerate, first_token_only
        )

        options = checkpoint.compile_options
        self._compiled = "no" if options is None else self._compile(model, options)
        self._claim: Claim | None = None
        if isinstance(self._forward, TunedEncoder):
            if self._device.type == "cuda":
                self._forward.record_graphs(self._still_agrees)
            elif self._compiled != "yes":  # torch.compile cannot trace prepacked weights.
                self._claim = Claim(checkpoint.folder)
                self._prepack_if_first()

    def run(self, sequences: Iterable[Tokens]) -> list[Tensor]:
        """What was read for each sequence, in the order given, in float32 on the CPU."""
        self._prepack_if_first()
        return self._run(self._forward, sequences, self._max_tokens)

    def describe(self) -> dict[str, str]:
        tuned = self._forward if isinstance(self._forward, TunedEncoder) else None
        return {
            "path": self._path.value,
            "path_detail": tuned.detail if tuned else self._reason,
            "dtype": str(self._dtype).removeprefix("torch."),
            "compiled": self._compiled,
        }

    def _choose(
        self, model: PreTrainedModel, accelerate: bool, first_token_only: bool
    ) -> tuple[Path, str, int]:
        if self._pad_id is None:
            return Path.SINGLE, "config.json has no pad_token_id to batch with", _ONE_SEQUENCE
        reason = "handler.accelerate is false"
        if accelerate:
            try:
                self._forward = tune(model, first_token_only, self._agrees)
                return Path.TUNED, "", _TUNED_TOKENS[self._device.type]
            except NotTuned as refusal:
                reason = str(refusal)
        if self._agrees(self._forward):
            return Path.SORTED, reason, _SORTED_TOKENS[self._device.type]
        return Path.SINGLE, "padding changes this model's answers", _ONE_SEQUENCE

    def _compile(self, model: PreTrainedModel, options: Mapping[str, Any]) -> str:
        if isinstance(self._forward, TunedEncoder):
            failure = self._forward.compile(options, self._still_agrees)
        else:
            # The head is left out, since a reader may hook into it.
            body = model.base_model
            body.forward = compiled = Compiled(body.forward, options)
            failure = compiled.check(self._still_agrees)
        return f"no, {failure}" if failure else "yes"

    def _prepack_if_first(self) -> None:
        """One worker of a model keeps faster weights of its own. The others share the file's."""
        if self._claim and isinstance(self._forward, TunedEncoder) and self._claim.is_newly_won():
            self._forward.prepack()

    def _agrees(self, forward: Forward, max_tokens: int = _TUNED_TOKENS["cpu"]) -> bool:
        return agree(self._run(forward, self._probe, max_tokens), self._expected, self._dtype)

    def _still_agrees(self) -> bool:
        return self._agrees(self._forward, self._max_tokens)

    @torch.inference_mode()
    def _run(self, forward: Forward, sequences: Iterable[Tokens], max_tokens: int) -> list[Tensor]:
        on_gpu = self._device.type == "cuda"
        parts = gather(sequences, _HEAD_START_TOKENS, length_of) if on_gpu else [list(sequences)]
        outputs = [rows for part in parts for rows in self._launch(forward, part, max_tokens)]
        if not outputs:
            return []
        # The one point at which a GPU is waited for.
        together = torch.cat(outputs).float().cpu()
        return list(together.split_with_sizes([len(rows) for rows in outputs]))

    def _launch(
        self, forward: Forward, sequences: Sequence[Tokens], max_tokens: int
    ) -> Iterator[Tensor]:
        outputs: dict[int, Tensor] = {}
        forward = partial(forward, return_dict=True)
        for group in self._plan(sequences, max_tokens):
            batch = pad([sequences[index] for index in group], self._pad_id or 0)
            outputs.update(zip(group, self._read(forward, batch), strict=True))
        return (outputs[index] for index in range(len(sequences)))

    def _plan(self, sequences: Sequence[Tokens], max_tokens: int) -> Iterator[list[int]]:
        # BART and its kin refuse a pass whose sequences have different numbers of end tokens.
        alike: dict[int, list[int]] = {}
        for index, tokens in enumerate(sequences):
            ends = 0 if self._end_id is None else tokens["input_ids"].count(self._end_id)
            alike.setdefault(ends, []).append(index)
        for indices in alike.values():
            for group in plan_passes([length_of(sequences[i]) for i in indices], max_tokens):
                yield [indices[i] for i in group]


def _plain_forward(model: PreTrainedModel, return_dict: bool, **batch: Tensor) -> Any:
    device = model.device
    inputs = {name: to_device(tensor, device) for name, tensor in batch.items()}
    return model(**inputs, return_dict=return_dict)
