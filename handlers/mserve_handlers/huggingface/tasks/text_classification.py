"""Text classification, scored as transformers' pipeline scores it."""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from transformers import AutoModelForSequenceClassification, PreTrainedConfig

from mserve_handlers.huggingface.bodies import Payload
from mserve_handlers.huggingface.checkpoint import Checkpoint
from mserve_handlers.huggingface.inputs import read_each, read_text_or_pair
from mserve_handlers.huggingface.runner import Forward
from mserve_handlers.huggingface.settings import ScoreFunction, Settings
from mserve_handlers.huggingface.tasks.encoder import EncoderTask, Job, labels_of

_PARAMETERS = ("top_k", "function_to_apply", "truncation")


class TextClassification(EncoderTask):
    def __init__(self, checkpoint: Checkpoint, settings: Settings) -> None:
        model = checkpoint.load_model(AutoModelForSequenceClassification, settings.dtype)
        self._labels = labels_of(model)
        self._function = settings.function_to_apply or usual_function(model.config)
        super().__init__(checkpoint, settings, model, first_token_only=True)

    def prepare(self, payload: Payload) -> Job:
        settings = payload.apply_parameters(self._settings, _PARAMETERS)
        texts = read_each(payload.inputs, read_text_or_pair, settings.max_inputs)
        return Job(self._tokenizer.encode(texts, settings), partial(self._rank, settings))

    def read(self, forward: Forward, batch: dict[str, Tensor]) -> Iterable[Tensor]:
        logits: Tensor = forward(**batch).logits
        return logits[:, None]

    def describe(self) -> dict[str, Any]:
        return super().describe() | {"labels": self._labels, "function_to_apply": self._function}

    def _rank(self, settings: Settings, logits: Sequence[Tensor]) -> list[list[dict[str, Any]]]:
        scores = score(torch.cat([*logits]), settings.function_to_apply or self._function)
        return [ranked(self._labels, row)[: settings.top_k] for row in scores.tolist()]


def score(logits: Tensor, function: ScoreFunction) -> Tensor:
    match function:
        case "softmax":
            return logits.softmax(-1)
        case "sigmoid":
            return logits.sigmoid()
        case "none":
            return logits


def best_first(scores: Sequence[float]) -> list[int]:
    return sorted(range(len(scores)), key=scores.__getitem__, reverse=True)


def ranked(labels: Sequence[str], scores: Sequence[float]) -> list[dict[str, Any]]:
    return [{"label": labels[index], "score": scores[index]} for index in best_first(scores)]


def usual_function(config: PreTrainedConfig) -> ScoreFunction:
    if config.problem_type == "regression":
        return "none"
    if config.problem_type == "multi_label_classification" or config.num_labels == 1:
        return "sigmoid"
    return "softmax"
