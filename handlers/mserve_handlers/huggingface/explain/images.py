"""Explains the label of an image."""

from typing import Any

import torch
from torch import Tensor
from transformers import AutoModelForImageClassification

from mserve_handlers.huggingface.bodies import Payload
from mserve_handlers.huggingface.checkpoint import Checkpoint
from mserve_handlers.huggingface.explain.integration import Work, integrate
from mserve_handlers.huggingface.explain.targets import label_index, read_ask
from mserve_handlers.huggingface.media.images import PixelReader
from mserve_handlers.huggingface.settings import Settings
from mserve_handlers.huggingface.tasks.encoder import labels_of

# A vision transformer's usual patch, which costs about as much as a token of text.
_PIXELS_PER_TOKEN = 16 * 16


class ImageClassification:
    def __init__(self, checkpoint: Checkpoint, settings: Settings) -> None:
        self._settings = settings
        self._reader = PixelReader(checkpoint, settings)
        self._model = checkpoint.load_model(AutoModelForImageClassification)
        self._labels = labels_of(self._model)

    def explain(self, payload: Payload) -> Work[dict[str, Any]]:
        ask = read_ask(payload, self._settings)
        label = label_index(ask.target, self._labels)
        pixels = self._reader.read(ask.inputs)["pixel_values"].to(self._model.device)
        if label is None:
            with torch.no_grad():
                label = int(self._model(pixel_values=pixels).logits.argmax())

        def score(points: Tensor) -> Any:
            return self._model(pixel_values=points).logits[:, label]

        chunk_pixels = self._settings.explain_chunk_tokens * _PIXELS_PER_TOKEN
        per_chunk = max(1, chunk_pixels // pixels[0, 0].numel())
        baseline = torch.zeros_like(pixels)
        attribution = yield from integrate(score, pixels, baseline, ask.steps, per_chunk)
        return {
            "target": {"label": self._labels[label]},
            # Rounding halves the size of the reply.
            "importances": attribution.values.sum(0).double().round(decimals=8).tolist(),
            **attribution.summary(),
        }
