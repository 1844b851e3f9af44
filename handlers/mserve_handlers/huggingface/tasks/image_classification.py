"""Image classification, batched, and scored as transformers' pipeline scores it."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from itertools import chain
from typing import Any, NamedTuple

import torch
from transformers import AutoModelForImageClassification, BatchFeature

from mserve_handlers.compiling import Compiled
from mserve_handlers.huggingface.agreement import agree
from mserve_handlers.huggingface.bodies import BadInput
from mserve_handlers.huggingface.checkpoint import Checkpoint
from mserve_handlers.huggingface.media.images import PixelReader
from mserve_handlers.huggingface.media.uploads import read_upload
from mserve_handlers.huggingface.settings import Settings
from mserve_handlers.huggingface.tasks.encoder import labels_of
from mserve_handlers.huggingface.tasks.text_classification import ranked, score, usual_function

_PARAMETERS = ("top_k", "function_to_apply")
# A CPU is fully used by a few images, and larger passes only cost it memory.
_IMAGES_PER_PASS = {"cpu": 8, "cuda": 64}
_MAX_IMAGES = 64

Pixels = dict[str, torch.Tensor]


class Job(NamedTuple):
    images: list[Pixels]
    is_list: bool
    settings: Settings


class ImageClassification:
    takes_media = True

    def __init__(self, checkpoint: Checkpoint, settings: Settings) -> None:
        self._reader = PixelReader(checkpoint, settings)
        self._model = checkpoint.load_model(AutoModelForImageClassification, settings.dtype)
        self._labels = labels_of(self._model)
        self._settings = settings
        self._forward: Callable[..., torch.Tensor] = self._plain_forward
        self._compiled = "no"
        probe = [self._reader.blank()]
        expected = self._logits(probe)  # This also warms up.
        if checkpoint.compile_options is not None:
            self._forward = compiled = Compiled(self._forward, checkpoint.compile_options)
            dtype = self._model.dtype
            failure = compiled.check(lambda: agree(self._logits(probe), expected, dtype))
            self._compiled = f"no, {failure}" if failure else "yes"

    def prepare(self, row: Mapping[str, bytearray], content_type: str | None) -> Job:
        payload = read_upload(row, content_type)
        settings = payload.apply_parameters(self._settings, _PARAMETERS)
        is_list = isinstance(payload.inputs, list)
        files = payload.inputs if is_list else [payload.inputs]
        most = min(_MAX_IMAGES, settings.max_inputs)
        if not 0 < len(files) <= most:
            raise BadInput(f'"inputs" has {len(files)} images, but must have from 1 to {most}.')
        return Job([self._reader.read(file) for file in files], is_list, settings)

    def run(self, jobs: Sequence[Job]) -> list[Any]:
        logits = iter(self._logits(list(chain.from_iterable(job.images for job in jobs))))
        replies = [[self._rank(next(logits), job.settings) for _ in job.images] for job in jobs]
        return [each if job.is_list else each[0] for each, job in zip(replies, jobs, strict=True)]

    def describe(self) -> dict[str, Any]:
        return {
            "task": "image-classification",
            "path": "batched",
            "path_detail": "images of one size share a forward pass",
            "compiled": self._compiled,
        }

    def _plain_forward(self, **pixels: torch.Tensor) -> torch.Tensor:
        logits: torch.Tensor = self._model(**pixels).logits
        return logits

    @torch.inference_mode()
    def _logits(self, images: Sequence[Pixels]) -> list[torch.Tensor]:
        # Processors that do not crop give images of different sizes.
        by_shape = defaultdict(list)
        for index, image in enumerate(images):
            by_shape[tuple(tensor.shape for tensor in image.values())].append(index)
        per_pass = _IMAGES_PER_PASS[self._model.device.type]
        logits: dict[int, torch.Tensor] = {}
        for indices in by_shape.values():
            for start in range(0, len(indices), per_pass):
                group = indices[start : start + per_pass]
                batch = {name: torch.cat([images[i][name] for i in group]) for name in images[0]}
                inputs = BatchFeature(batch).to(self._model.dtype).to(self._model.device)
                logits.update(zip(group, self._forward(**inputs).float().cpu(), strict=True))
        return [logits[index] for index in range(len(images))]

    def _rank(self, logits: torch.Tensor, settings: Settings) -> list[dict[str, Any]]:
        function = settings.function_to_apply or usual_function(self._model.config)
        return ranked(self._labels, score(logits, function).tolist())[: settings.top_k]
