"""The `huggingface_example` handler."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec

from mserve_handlers.context import Context, is_describe, is_explain
from mserve_handlers.errors import PredictionException
from mserve_handlers.huggingface.checkpoint import device_of
from mserve_handlers.huggingface.example.model import Archive
from mserve_handlers.huggingface.example.modes import MODES
from mserve_handlers.huggingface.example.requests import read_request
from mserve_handlers.huggingface.example.setup import read_setup
from mserve_handlers.huggingface.tokens import Tokens
from mserve_handlers.pt2 import compile_options
from mserve_handlers.steps import Steps

logger = logging.getLogger(__name__)


class ExampleHandler:
    # The example's dictionaries are Python literals, even when they are labelled as JSON.
    raw_bodies = True

    def initialize(self, context: Context) -> None:
        folder = Path(context.system_properties["model_dir"])
        self._setup, settings = read_setup(folder, context.model_yaml_config)
        options = compile_options(context.model_yaml_config)
        weights = (context.manifest or {}).get("model", {}).get("serializedFile")
        archive = Archive(folder, weights, device_of(context), self._setup, settings, options)
        self._mode = MODES[self._setup.mode](archive)
        if options is not None and not self._mode.runner:
            logger.warning("pt2.compile has no effect in this mode, or on a TorchScript model.")

    def handle(self, data: Sequence[Any], context: Context) -> list[Any]:
        if is_describe(context):
            path = self._mode.runner.describe() if self._mode.runner else {}
            return [msgspec.to_builtins(self._setup) | path for _ in data]
        explaining = is_explain(context)
        results: dict[int, Any] = {}
        sequences: dict[int, Tokens] = {}
        for index, row in enumerate(data):
            try:
                request = read_request(
                    row,
                    context.get_request_header(index, "Content-Type"),
                    is_question=self._setup.mode == "question_answering",
                    is_wrapped=explaining or self._setup.captum_explanation,
                )
                tokens = self._mode.encode(request.parts)
                if explaining:
                    results[index] = self._explain(tokens, request.target)
                else:
                    sequences[index] = tokens
            except PredictionException as refusal:
                results[index] = refusal.with_traceback(None)
        if sequences:
            answers = self._mode.predict(list(sequences.values()))
            results.update(zip(sequences, answers, strict=True))
        return [results[index] for index in range(len(data))]

    def _explain(self, tokens: Tokens, target: Any) -> Steps:
        if self._mode.is_traced:
            raise PredictionException(
                "A TorchScript model has no embedding layer to explain through. "
                "Package the model with save_mode pretrained.",
                501,
            )
        return Steps(self._mode.explain(tokens, target))
