"""The entry point: turns a batch of raw requests into a task's jobs, and its results back."""

import functools
import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec
import torch

from mserve_handlers.context import Context, is_describe, is_explain
from mserve_handlers.errors import PredictionException
from mserve_handlers.huggingface.bodies import read_payload
from mserve_handlers.huggingface.checkpoint import Checkpoint
from mserve_handlers.huggingface.detect import task_of
from mserve_handlers.huggingface.settings import read_settings
from mserve_handlers.huggingface.tasks import load_task

if TYPE_CHECKING:
    from mserve_handlers.huggingface.explain import Explainer

logger = logging.getLogger(__name__)


class HuggingFaceHandler:
    # Form decoding would turn the "+" and "&" of a sentence sent by `curl -d` into something else.
    raw_bodies = True

    def initialize(self, context: Context) -> None:
        folder = Path(context.system_properties["model_dir"])
        settings = read_settings(context.model_yaml_config)
        gpu_id = context.system_properties["gpu_id"]
        self._checkpoint = Checkpoint(
            folder,
            device=torch.device("cpu") if gpu_id is None else torch.device("cuda", gpu_id),
            trust_remote_code=settings.trust_remote_code,
        )
        task = task_of(folder, context.model_yaml_config)
        self._settings = msgspec.structs.replace(settings, task=task)
        self._task = load_task(self._checkpoint, self._settings)
        logger.info("%(task)s runs on the %(path)s path: %(path_detail)s", self._task.describe())

    def handle(self, data: Sequence[Mapping[str, bytearray]], context: Context) -> list[Any]:
        if is_describe(context):
            return [self._task.describe() for _ in data]
        explaining = is_explain(context)
        results: dict[int, Any] = {}
        jobs = {}
        for index, row in enumerate(data):
            content_type = context.get_request_header(index, "Content-Type")
            try:
                if explaining:
                    results[index] = self._explainer.explain(row, content_type)
                else:
                    jobs[index] = self._prepare(row, content_type)
            except PredictionException as refusal:
                # Its traceback would keep this batch's bodies alive until the next collection.
                results[index] = refusal.with_traceback(None)
        if jobs:
            results.update(zip(jobs, self._task.run(list(jobs.values())), strict=True))
        return [results[index] for index in range(len(data))]

    def _prepare(self, row: Mapping[str, bytearray], content_type: str | None) -> Any:
        task: Any = self._task
        if getattr(task, "takes_media", False):
            return task.prepare(row, content_type)
        return task.prepare(read_payload(row, content_type))

    @functools.cached_property
    def _explainer(self) -> "Explainer":
        # Captum and a second, plain model are costs that only explanations should pay.
        from mserve_handlers.huggingface.explain import Explainer

        return Explainer(self._checkpoint, self._settings)
