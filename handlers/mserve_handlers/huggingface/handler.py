"""The entry point: turns a batch of raw requests into a task's jobs, and its results back."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch

from mserve_handlers.context import Context
from mserve_handlers.errors import PredictionException
from mserve_handlers.huggingface.bodies import read_payload
from mserve_handlers.huggingface.checkpoint import Checkpoint
from mserve_handlers.huggingface.settings import read_settings
from mserve_handlers.huggingface.tasks import load_task

logger = logging.getLogger(__name__)


class HuggingFaceHandler:
    # Form decoding would turn the "+" and "&" of a sentence sent by `curl -d` into something else.
    raw_bodies = True

    def initialize(self, context: Context) -> None:
        settings = read_settings(context.model_yaml_config)
        gpu_id = context.system_properties["gpu_id"]
        checkpoint = Checkpoint(
            Path(context.system_properties["model_dir"]),
            device=torch.device("cpu") if gpu_id is None else torch.device("cuda", gpu_id),
            trust_remote_code=settings.trust_remote_code,
        )
        self._task = load_task(checkpoint, settings)
        logger.info("%(task)s runs on the %(path)s path: %(path_detail)s", self._task.describe())

    def handle(self, data: Sequence[Mapping[str, bytearray]], context: Context) -> list[Any]:
        if context.get_request_header(0, "describe") == "True":
            return [self._task.describe() for _ in data]
        if context.get_request_header(0, "explain") == "True":
            message = "The Hugging Face handler gives no explanations. Use /predictions."
            return [PredictionException(message, 501) for _ in data]

        results: dict[int, Any] = {}
        jobs = {}
        for index, row in enumerate(data):
            try:
                payload = read_payload(row, context.get_request_header(index, "Content-Type"))
                jobs[index] = self._task.prepare(payload)
            except PredictionException as refusal:
                # Its traceback would keep this batch's bodies alive until the next collection.
                results[index] = refusal.with_traceback(None)
        results.update(zip(jobs, self._task.run(list(jobs.values())), strict=True))
        return [results[index] for index in range(len(data))]
