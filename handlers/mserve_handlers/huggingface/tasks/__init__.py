"""The tasks that the handler serves, by the names that the hub gives them."""

from collections.abc import Sequence
from pkgutil import resolve_name
from typing import Any, Protocol

from mserve_handlers.huggingface.bodies import Payload
from mserve_handlers.huggingface.checkpoint import Checkpoint
from mserve_handlers.huggingface.settings import Settings


class Task(Protocol):
    """Built from a Checkpoint and Settings.

    One that sets `takes_media = True` is given `prepare(row, content_type)` instead. One
    that names a `route`, such as "v1/rerank", is given its JSON through `prepare_route(request)`.
    """

    def prepare(self, payload: Payload) -> Any:
        """One request's job. Whatever is wrong with a request is raised here, as BadInput."""

    def run(self, jobs: Sequence[Any]) -> list[Any]:
        """One reply for each job: values that JSON can hold, or JSON as bytes."""

    def describe(self) -> dict[str, Any]:
        """Facts for the management API, among them "task", "path" and "path_detail"."""


# Each is imported when it is needed, since some need an extra.
_TASKS = {
    "text-classification": "text_classification:TextClassification",
    "token-classification": "token_classification:TokenClassification",
    "question-answering": "question_answering:QuestionAnswering",
    "fill-mask": "fill_mask:FillMask",
    "zero-shot-classification": "zero_shot:ZeroShot",
    "feature-extraction": "embeddings:Embeddings",
    "text-ranking": "ranking:Ranking",
    "image-classification": "image_classification:ImageClassification",
    "automatic-speech-recognition": "speech_recognition:SpeechRecognition",
}
_ANY_OTHER = "pipeline:AnyPipeline"


def load_task(checkpoint: Checkpoint, settings: Settings) -> Task:
    build = resolve_name(f"{__name__}.{_TASKS.get(settings.task, _ANY_OTHER)}")
    task: Task = build(checkpoint, settings)
    return task
