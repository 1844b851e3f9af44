"""Explains a model's answers with Captum's integrated gradients."""

import functools
from collections.abc import Callable, Generator, Mapping
from pkgutil import resolve_name
from typing import Any

import msgspec

from mserve_handlers.errors import PredictionException
from mserve_handlers.huggingface.bodies import Payload, read_payload
from mserve_handlers.huggingface.checkpoint import Checkpoint
from mserve_handlers.huggingface.media.uploads import read_upload
from mserve_handlers.huggingface.settings import Settings
from mserve_handlers.steps import Steps

_IMAGES = "image-classification"
_BY_TASK = {
    "text-classification": "texts:Classification",
    "text-ranking": "texts:Classification",
    "zero-shot-classification": "texts:Entailment",
    "token-classification": "texts:TokenClassification",
    "question-answering": "answers:QuestionAnswering",
    _IMAGES: "images:ImageClassification",
}


class Explainer:
    def __init__(self, checkpoint: Checkpoint, settings: Settings) -> None:
        self._checkpoint = checkpoint
        self._settings = settings

    def explain(self, row: Mapping[str, bytearray], content_type: str | None) -> Steps:
        task = self._settings.task
        if task not in _BY_TASK:
            raise PredictionException(
                f"This model's task is {task}, but explanations are given only for "
                f"{', '.join(_BY_TASK)}. Use /predictions.",
                501,
            )
        if task == _IMAGES:
            return Steps(self._work(read_upload(row, content_type)))
        return Steps(self._work(_torchserve_payload(row) or read_payload(row, content_type)))

    def _work(self, payload: Payload) -> Generator[None, None, Any]:
        explain = self._explain
        yield
        return (yield from explain(payload))

    @functools.cached_property
    def _explain(self) -> Callable[[Payload], Generator[None, None, Any]]:
        # This imports Captum and loads a plain model, as the tuned one has no gradients.
        build = resolve_name(f"{__name__}.{_BY_TASK[self._settings.task]}")
        return build(self._checkpoint, self._settings).explain  # type: ignore[no-any-return]


def _torchserve_payload(row: Mapping[str, bytearray]) -> Payload | None:
    """TorchServe's clients send {"text": ..., "target": ...}, under any content type."""
    try:
        (body,) = row.values()
        fields = msgspec.json.decode(body.removeprefix(b"\xef\xbb\xbf"), type=dict[str, Any])
    except (ValueError, msgspec.DecodeError, RecursionError):
        return None
    if fields.keys().isdisjoint({"text", "question"}):
        return None
    target = fields.pop("target", None)
    return Payload(fields, {"target": target})
