"""The tasks that the handler serves, and how a checkpoint's task is recognised."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

from mserve_handlers.errors import HandlerError
from mserve_handlers.huggingface.bodies import Payload
from mserve_handlers.huggingface.checkpoint import Checkpoint
from mserve_handlers.huggingface.settings import Settings
from mserve_handlers.huggingface.tasks.text_classification import TextClassification


class Task(Protocol):
    def prepare(self, payload: Payload) -> Any:
        """One request's job. Whatever is wrong with a request is raised here, as BadInput."""

    def run(self, jobs: Sequence[Any]) -> list[Any]:
        """One JSON-able reply for each job."""

    def describe(self) -> dict[str, Any]:
        """Facts for the management API, among them "task", "path" and "path_detail"."""


# By the end of the class name under "architectures" in config.json.
_TASKS: dict[str, Callable[[Checkpoint, Settings], Task]] = {
    "ForSequenceClassification": TextClassification,
}


def load_task(checkpoint: Checkpoint, settings: Settings) -> Task:
    if not checkpoint.architectures:
        raise HandlerError(
            'config.json has no "architectures", so the model\'s task is unknown. '
            'Add the class that it was trained as, such as ["BertForSequenceClassification"].'
        )
    for ending, task in _TASKS.items():
        if any(name.endswith(ending) for name in checkpoint.architectures):
            return task(checkpoint, settings)
    raise HandlerError(
        f"The model is a {checkpoint.architectures[0]}, but the Hugging Face handler serves only "
        f"text classification (a class ending in {' or '.join(_TASKS)}). Serve a checkpoint that "
        "was fine-tuned for it, or package this one with a handler of your own, using --handler."
    )
