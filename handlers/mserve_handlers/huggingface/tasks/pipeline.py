"""Any other task, served by transformers' own pipeline, one request at a time."""

from collections.abc import Mapping, Sequence
from typing import Any

from mserve_handlers.errors import HandlerError
from mserve_handlers.extras import require
from mserve_handlers.huggingface.bodies import BadInput, Payload, read_payload
from mserve_handlers.huggingface.checkpoint import Checkpoint
from mserve_handlers.huggingface.media.calls import CALLS, TEXT_ONLY
from mserve_handlers.huggingface.media.loading import load_pipeline
from mserve_handlers.huggingface.media.parameters import TYPES
from mserve_handlers.huggingface.media.turns import in_turn
from mserve_handlers.huggingface.media.uploads import read_upload
from mserve_handlers.huggingface.parameters import checked, ungrouped
from mserve_handlers.huggingface.settings import Settings

_EXTRAS = {"audio": "av", "vision": "torchvision"}
_MEDIA_READERS = ("image_processor", "video_processor", "feature_extractor", "processor")


class AnyPipeline:
    takes_media = True

    def __init__(self, checkpoint: Checkpoint, settings: Settings) -> None:
        self._task = settings.task
        self._call = CALLS.get(self._task, TEXT_ONLY)
        for extra in self._call.extras:
            require(_EXTRAS[extra], extra)
        self._pipeline = load_pipeline(checkpoint, settings)
        # Some text models answer to AutoProcessor with their tokenizer.
        readers = [getattr(self._pipeline, name, None) for name in _MEDIA_READERS]
        tokenizer_type = type(self._pipeline.tokenizer)
        if self._call is TEXT_ONLY and any(r and type(r) is not tokenizer_type for r in readers):
            raise HandlerError(
                f"The {self._task} pipeline of this model reads media, and could open a request's "
                "text as a URL or a path. Package the model with a handler of your own."
            )

    def prepare(self, row: Mapping[str, bytearray], content_type: str | None) -> Payload:
        read = read_upload if self._call.extras else read_payload
        payload = read(row, content_type)
        types = {name: TYPES[name] for name in self._call.parameters}
        parameters = checked(ungrouped(payload.parameters), types)
        for name in self._call.required:
            if name not in parameters:
                raise BadInput(f'{self._task} needs "parameters": {{"{name}": ...}}.')
        return Payload(payload.inputs, parameters)

    def run(self, jobs: Sequence[Payload]) -> list[Any]:
        return [in_turn(self._answer, job) for job in jobs]

    def describe(self) -> dict[str, Any]:
        return {
            "task": self._task,
            "parameters": list(self._call.parameters),
            "path": "pipeline",
            "path_detail": type(self._pipeline).__name__,
        }

    def _answer(self, job: Payload) -> Any:
        return self._call.reply(self._call.run(self._pipeline, job.inputs, **job.parameters))
