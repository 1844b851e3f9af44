"""Text classification, scored as transformers' pipeline scores it."""

import reprlib
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from transformers import AutoModelForSequenceClassification, PreTrainedConfig

from mserve_handlers.huggingface.bodies import BadInput, Payload
from mserve_handlers.huggingface.checkpoint import Checkpoint
from mserve_handlers.huggingface.runner import Runner
from mserve_handlers.huggingface.settings import ScoreFunction, Settings
from mserve_handlers.huggingface.tokens import Text, Tokenizer, Tokens

_PARAMETERS = ("top_k", "function_to_apply", "truncation")
_PROBE = (
    "The first half drags, and yet by the end I did not want to leave the cinema.",
    "No.",
    "It rained on Tuesday.",
)


class Job(NamedTuple):
    sequences: list[Tokens]
    settings: Settings


class TextClassification:
    def __init__(self, checkpoint: Checkpoint, settings: Settings) -> None:
        model = checkpoint.load_model(AutoModelForSequenceClassification)
        self._settings = settings
        self._labels = [label for _, label in sorted((model.config.id2label or {}).items())]
        self._function = settings.function_to_apply or _usual_function(model.config)
        self._tokenizer = Tokenizer(checkpoint.load_tokenizer(), model, settings.max_length)
        probe = [self._tokenizer.encode_one(Text("The probe", (text,)), True) for text in _PROBE]
        self._runner = Runner(model, probe, settings.accelerate)

    def prepare(self, payload: Payload) -> Job:
        settings = payload.apply_parameters(self._settings, _PARAMETERS)
        texts = _read_texts(payload.inputs, settings.max_inputs)
        return Job(self._tokenizer.encode(texts, settings), settings)

    def run(self, jobs: Sequence[Job]) -> list[Any]:
        if not jobs:
            return []
        logits = self._runner.logits([tokens for job in jobs for tokens in job.sequences])
        shares = logits.split([len(job.sequences) for job in jobs])  # type: ignore[no-untyped-call]
        return [self._rank(share, job.settings) for share, job in zip(shares, jobs, strict=True)]

    def describe(self) -> dict[str, Any]:
        return {
            "task": "text-classification",
            "labels": self._labels,
            "function_to_apply": self._function,
            "token_limit": self._tokenizer.limit,
            "path": self._runner.path.value,
            "path_detail": self._runner.detail,
        }

    def _rank(self, logits: torch.Tensor, settings: Settings) -> list[list[dict[str, Any]]]:
        match settings.function_to_apply or self._function:
            case "softmax":
                scores = logits.softmax(-1)
            case "sigmoid":
                scores = logits.sigmoid()
            case "none":
                scores = logits
        count = min(settings.top_k or len(self._labels), len(self._labels))
        best, indices = (part[:, :count] for part in scores.sort(descending=True, stable=True))
        return [
            [{"label": self._labels[i], "score": score} for i, score in zip(*row, strict=True)]
            for row in zip(indices.tolist(), best.tolist(), strict=True)
        ]


def _usual_function(config: PreTrainedConfig) -> ScoreFunction:
    if config.problem_type == "regression":
        return "none"
    if config.problem_type == "multi_label_classification" or config.num_labels == 1:
        return "sigmoid"
    return "softmax"


def _read_texts(inputs: Any, max_inputs: int) -> list[Text]:
    if not isinstance(inputs, list):
        return [_read_text("The input", inputs)]
    if not inputs:
        raise BadInput('"inputs" is an empty list. Send at least one text.')
    if len(inputs) > max_inputs:
        raise BadInput(
            f'"inputs" has {len(inputs)} items, but one request may have {max_inputs}. '
            "Send several requests, or raise handler.max_inputs in model-config.yaml."
        )
    return [_read_text(f"inputs[{index}]", item) for index, item in enumerate(inputs)]


def _read_text(name: str, item: Any) -> Text:
    parts: tuple[str, ...]
    match item:
        case str():
            parts = (item,)
        case {"text": str(text), "text_pair": str(pair), **rest} if not rest:
            parts = (text, pair)
        case {"text": str(text), **rest} if rest in ({}, {"text_pair": None}):
            parts = (text,)
        case _:
            raise BadInput(
                f'{name} must be a string, or a pair of strings as {{"text": ..., '
                f'"text_pair": ...}}, but is {reprlib.repr(item):.100}.'
            )
    if not all(part.strip() for part in parts):
        raise BadInput(f"{name} has an empty text. Send some words.")
    return Text(name, parts)
