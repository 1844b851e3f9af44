"""Reranking with a cross-encoder, scored as sentence-transformers scores it."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from transformers import PreTrainedConfig

from mserve_handlers.errors import HandlerError
from mserve_handlers.huggingface.bodies import BadInput, Payload
from mserve_handlers.huggingface.checkpoint import Checkpoint
from mserve_handlers.huggingface.files import SENTENCE_MODEL_FILE, read_json
from mserve_handlers.huggingface.inputs import read_each, read_string, shown
from mserve_handlers.huggingface.settings import ScoreFunction, Settings
from mserve_handlers.huggingface.tasks.encoder import Job
from mserve_handlers.huggingface.tasks.text_classification import (
    TextClassification,
    best_first,
    score,
)
from mserve_handlers.huggingface.tokens import Text

_PARAMETERS = ("top_n", "return_documents", "function_to_apply", "truncation")
_SHAPE = 'Send {"query": "...", "documents": ["...", "..."]}.'


class Ranking(TextClassification):
    route = "v1/rerank"

    def __init__(self, checkpoint: Checkpoint, settings: Settings) -> None:
        if (count := checkpoint.config.num_labels) != 1:
            raise HandlerError(
                f"Reranking needs a model with one score, but this one has {count} labels. "
                "Serve it with `handler: {task: text-classification}`, and send it pairs."
            )
        super().__init__(checkpoint, settings)
        saved = read_json(checkpoint.root / SENTENCE_MODEL_FILE).get("activation_fn")
        self._relevance = _saved_function(saved, checkpoint.config)

    def prepare(self, payload: Payload) -> Job:
        if not (isinstance(payload.inputs, dict) and "query" in payload.inputs):
            return super().prepare(payload)
        return self._job(payload, "score", lambda results, _: results)

    def prepare_route(self, request: Mapping[str, Any]) -> Job:
        inputs = {key: request[key] for key in ("query", "documents", "texts") if key in request}
        parameters = {
            key: value
            for key, value in request.items()
            if key not in (*inputs, "model") and value is not None
        }

        def wrap(results: list[Any], tokens: int) -> Any:
            usage = {"total_tokens": tokens}
            return {"model": request.get("model"), "results": results, "usage": usage}

        return self._job(Payload(inputs, parameters), "relevance_score", wrap)

    def _job(self, payload: Payload, score_key: str, wrap: Callable[[list[Any], int], Any]) -> Job:
        settings = payload.apply_parameters(self._settings, _PARAMETERS)
        key = "texts" if "texts" in payload.inputs else "documents"
        if payload.inputs.keys() != {"query", key}:
            raise BadInput(f"The request has the keys {shown(list(payload.inputs))}. {_SHAPE}")
        query = read_string('"query"', payload.inputs["query"])

        def read_pair(name: str, item: Any) -> Text:
            document = item.get("text", item) if isinstance(item, dict) else item
            return Text(f"The query with {name}", (query, read_string(name, document)))

        pairs = read_each(payload.inputs[key], read_pair, settings.max_inputs, key)
        sequences = self._tokenizer.encode(pairs, settings)

        def reply(logits: Sequence[Tensor]) -> Any:
            function = settings.function_to_apply or self._relevance
            scores = score(torch.cat([*logits])[:, 0], function).tolist()
            results = [
                {"index": index, score_key: scores[index]}
                | (
                    {"document": {"text": pairs[index].parts[1]}}
                    if settings.return_documents
                    else {}
                )
                for index in best_first(scores)[: settings.top_n]
            ]
            return wrap(results, sum(len(tokens["input_ids"]) for tokens in sequences))

        return Job(sequences, reply)


def _saved_function(saved: str | None, config: PreTrainedConfig) -> ScoreFunction:
    """sentence-transformers has kept the name of this class in three places over the years."""
    name = (
        saved
        or getattr(config, "sentence_transformers", {}).get("activation_fn")
        or getattr(config, "sbert_ce_default_activation_function", None)
    )
    return "none" if str(name).endswith("Identity") else "sigmoid"
