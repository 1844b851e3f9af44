"""Zero-shot classification: how strongly a text entails a sentence about each label."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from mserve_handlers.errors import HandlerError
from mserve_handlers.huggingface.bodies import BadInput, Payload
from mserve_handlers.huggingface.checkpoint import Checkpoint
from mserve_handlers.huggingface.inputs import read_each, read_string, read_text
from mserve_handlers.huggingface.settings import Settings
from mserve_handlers.huggingface.tasks.encoder import Job, shaped_like
from mserve_handlers.huggingface.tasks.text_classification import TextClassification, ranked
from mserve_handlers.huggingface.tokens import Text

_PARAMETERS = ("candidate_labels", "hypothesis_template", "multi_label", "truncation")


class ZeroShot(TextClassification):
    def __init__(self, checkpoint: Checkpoint, settings: Settings) -> None:
        super().__init__(checkpoint, settings)
        entails = [label.lower().startswith("entail") for label in self._labels]
        if not any(entails) or len(entails) < 2:
            raise HandlerError(
                f"Zero-shot classification needs a label that means entailment, and another, but "
                f"the model's are {self._labels[:5]}. Name them under id2label in config.json."
            )
        self._entailment = entails.index(True)
        self._contradiction = -1 if self._entailment == 0 else 0

    def prepare(self, payload: Payload) -> Job:
        first = payload.inputs[:1] if isinstance(payload.inputs, list) else [payload.inputs]
        if any(isinstance(item, dict) for item in first):
            return super().prepare(
                payload
            )  # A premise and a hypothesis get the model's own labels.
        settings = payload.apply_parameters(self._settings, _PARAMETERS)
        labels = _read_labels(settings)
        texts = read_each(payload.inputs, read_text, settings.max_inputs)
        # Not str.format, which would run whatever else the caller has put between braces.
        before, _, after = settings.hypothesis_template.partition("{}")
        pairs = (
            Text(f"{text.name} with the label {label!r:.40}", (*text.parts, before + label + after))
            for text in texts
            for label in labels
        )

        def reply(rows: Sequence[Tensor]) -> Any:
            logits = torch.cat([*rows]).view(len(texts), len(labels), -1)
            if settings.multi_label or len(labels) == 1:
                scores = (
                    logits[..., self._entailment] - logits[..., self._contradiction]
                ).sigmoid()
            else:
                scores = logits[..., self._entailment].softmax(-1)
            return shaped_like(payload.inputs, [ranked(labels, row) for row in scores.tolist()])

        return Job(self._tokenizer.encode(pairs, settings), reply)


def _read_labels(settings: Settings) -> list[str]:
    labels = settings.candidate_labels
    if isinstance(labels, str):
        labels = [label.strip() for label in labels.split(",") if label.strip()]
    if not labels:
        raise BadInput(
            'There are no labels to choose from. Send {"inputs": ..., "parameters": '
            '{"candidate_labels": ["sport", "politics"]}}, or set handler.candidate_labels in '
            'model-config.yaml. For the model\'s own labels, send {"text": ..., "text_pair": ...}.'
        )
    return read_each(labels, read_string, settings.max_inputs, "candidate_labels")
