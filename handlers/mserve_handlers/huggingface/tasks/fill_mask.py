"""Fill-mask: the likeliest tokens for each mask in a text."""

from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from transformers import AutoModelForMaskedLM

from mserve_handlers.errors import HandlerError
from mserve_handlers.huggingface.bodies import BadInput, Payload
from mserve_handlers.huggingface.checkpoint import Checkpoint
from mserve_handlers.huggingface.inputs import read_each, read_text
from mserve_handlers.huggingface.passes import gather
from mserve_handlers.huggingface.runner import Forward
from mserve_handlers.huggingface.settings import Settings
from mserve_handlers.huggingface.tasks.encoder import EncoderTask, Job, shaped_like
from mserve_handlers.huggingface.tokens import Tokens

_PARAMETERS = ("top_k", "targets", "truncation")
# Each candidate comes with its whole text, so a reply could be thousands of times its request.
_REPLY_FACTOR = 16


class FillMask(EncoderTask):
    def __init__(self, checkpoint: Checkpoint, settings: Settings) -> None:
        model = checkpoint.load_model(AutoModelForMaskedLM, settings.dtype)
        self._decoder: nn.Module = model.get_output_embeddings() or nn.Identity()  # type: ignore
        super().__init__(checkpoint, settings, model)

    def probe(self, text: str) -> Tokens:
        if self._tokenizer.plain.mask_token_id is None:
            raise HandlerError("The tokenizer has no mask token, so the model cannot fill masks.")
        return super().probe(f"{self._tokenizer.plain.mask_token} {text}")

    def prepare(self, payload: Payload) -> Job:
        settings = payload.apply_parameters(self._settings, _PARAMETERS)
        texts = read_each(payload.inputs, read_text, settings.max_inputs)
        sequences = self._tokenizer.encode(texts, settings)
        for text, tokens in zip(texts, sequences, strict=True):
            if not self._masks([tokens]):
                raise BadInput(
                    f"{text.name} has no mask in its first {self._tokenizer.limit} tokens. "
                    f"Write {self._tokenizer.plain.mask_token} for the word to find."
                )
        targets = None if settings.targets is None else self._target_ids(settings)
        choices = len(targets or self._tokenizer.plain)
        count = min(settings.top_k or choices, choices)
        self._check_size(sequences, count, settings)

        def reply(logits: Sequence[Tensor]) -> Any:
            pairs = zip(sequences, logits, strict=True)
            results = [self._fill(one["input_ids"], rows, count, targets) for one, rows in pairs]
            return shaped_like(payload.inputs, results)

        return Job(sequences, reply)

    def run(self, jobs: Iterable[Job]) -> list[Any]:
        # A mask's scores are as wide as the vocabulary, so only so many are held at once.
        groups = gather(jobs, self._settings.max_inputs, lambda job: self._masks(job.sequences))
        return [reply for group in groups for reply in EncoderTask.run(self, group)]

    def read(self, forward: Forward, batch: dict[str, Tensor]) -> Iterable[Tensor]:
        masked = batch["input_ids"] == self._tokenizer.plain.mask_token_id
        places = masked.nonzero(as_tuple=True)
        # Scoring the vocabulary for the other tokens too could cost more than the encoder does.
        with self._decoder.register_forward_pre_hook(lambda _, args: args[0][places]):
            logits: Tensor = forward(**batch).logits
        rows = logits if logits.ndim == 2 else logits[places]
        return rows.split_with_sizes(masked.sum(1).tolist())

    def _masks(self, sequences: Sequence[Tokens]) -> int:
        mask = self._tokenizer.plain.mask_token_id
        return sum(tokens["input_ids"].count(mask) for tokens in sequences)

    def _check_size(self, sequences: Sequence[Tokens], count: int, settings: Settings) -> None:
        if (masks := self._masks(sequences)) > settings.max_inputs:
            raise BadInput(
                f"The request has {masks} masks, but may have {settings.max_inputs}. "
                "Send several requests, or raise handler.max_inputs in model-config.yaml."
            )
        size = count * sum(self._masks([tokens]) * len(tokens["input_ids"]) for tokens in sequences)
        if size > (most := _REPLY_FACTOR * settings.max_request_tokens):
            raise BadInput(
                f"With {count} candidates for each mask the reply would have {size} tokens, but "
                f"may have {most}. Lower top_k, or raise handler.max_request_tokens."
            )

    def _target_ids(self, settings: Settings) -> list[int]:
        tokenizer = self._tokenizer.plain

        def read_target(name: str, target: str) -> int:
            known = tokenizer.convert_tokens_to_ids(target)
            if isinstance(known, int) and known != tokenizer.unk_token_id:
                return known
            ids = tokenizer.encode(target[:1000], add_special_tokens=False, verbose=False)
            if len(ids) != 1 or ids == [tokenizer.unk_token_id]:
                raise BadInput(
                    f"{name} is {target!r:.60}, which is not one token of the model's vocabulary, "
                    f"but {tokenizer.convert_ids_to_tokens(ids[:5])}. A mask holds one token."
                )
            return int(ids[0])

        return sorted({*read_each(settings.targets, read_target, settings.max_inputs, "targets")})

    def _fill(self, ids: list[int], logits: Tensor, count: int, targets: list[int] | None) -> Any:
        tokenizer = self._tokenizer.plain
        places = [place for place, token in enumerate(ids) if token == tokenizer.mask_token_id]
        is_single = len(places) == 1
        scores = logits.softmax(-1)
        scores = scores[:, targets] if targets else scores
        best, chosen = scores.topk(min(count, scores.shape[1]))
        chosen = torch.tensor(targets)[chosen] if targets else chosen

        def candidate(place: int, token: int, score: float) -> dict[str, Any]:
            filled = [*ids[:place], token, *ids[place + 1 :]]
            # With several masks, the others are shown.
            sequence = tokenizer.decode(filled, skip_special_tokens=is_single)
            word = tokenizer.decode([token])
            return {"score": score, "token": token, "token_str": word, "sequence": sequence}

        results = [
            [candidate(place, *pair) for pair in zip(*row, strict=True)]
            for place, *row in zip(places, chosen.tolist(), best.tolist(), strict=True)
        ]
        return results[0] if is_single else results
