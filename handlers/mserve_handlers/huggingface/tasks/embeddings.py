"""Sentence embeddings and their similarity, as sentence-transformers computes them."""

import base64
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import msgspec
import torch
from torch import Tensor
from torch.nn.functional import cosine_similarity, normalize
from transformers import MODEL_FOR_TEXT_ENCODING_MAPPING, AutoModel, AutoModelForTextEncoding

from mserve_handlers.huggingface.bodies import BadInput, Payload
from mserve_handlers.huggingface.checkpoint import Checkpoint
from mserve_handlers.huggingface.inputs import read_each, read_text, shown
from mserve_handlers.huggingface.runner import Forward
from mserve_handlers.huggingface.settings import Settings
from mserve_handlers.huggingface.stages import Stages
from mserve_handlers.huggingface.tasks.encoder import EncoderTask, Job, shaped_like
from mserve_handlers.huggingface.tokens import Text, Tokens
from mserve_handlers.huggingface.tuned.packing import to_device

_PARAMETERS = (
    "normalize",
    "prompt_name",
    "dimensions",
    "encoding_format",
    "truncation",
    "truncation_direction",
)
# A column beside the token ids, which says which tokens count towards the vector.
_POOLED = "pooled"
_SIMILARITIES: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "cosine": cosine_similarity,
    "dot": lambda one, others: (one * others).sum(-1),
    "euclidean": lambda one, others: -(one - others).square().sum(-1).sqrt(),
    "manhattan": lambda one, others: -(one - others).abs().sum(-1),
}


class Embeddings(EncoderTask):
    """Replies are encoded here, since long rows of numbers are slow and large to lay out."""

    route = "v1/embeddings"
    root_parameters = (*_PARAMETERS, "truncate")

    def __init__(self, checkpoint: Checkpoint, settings: Settings) -> None:
        self._stages = stages = Stages(checkpoint, settings.pooling)
        has_encoder_class = type(checkpoint.config) in MODEL_FOR_TEXT_ENCODING_MAPPING
        auto_class = AutoModelForTextEncoding if has_encoder_class else AutoModel
        model = checkpoint.load_model(auto_class, settings.dtype, unused=("pooler.",))
        first_token_only = stages.modes == ["cls"] and stages.pools_prompt
        super().__init__(checkpoint, settings, model, first_token_only, stages.max_length)
        self._width = stages.project(self._runner.run([self.probe("Yes.")])[0]).shape[1]

    def describe(self) -> dict[str, Any]:
        stages = self._stages
        facts = {"dimensions": self._width, "pooling": stages.modes, "normalize": stages.normalizes}
        return super().describe() | facts | {"prompts": stages.prompts}

    def probe(self, text: str) -> Tokens:
        return _mark_pooled(super().probe(text), skipped=0)

    def read(self, forward: Forward, batch: dict[str, Tensor]) -> Iterable[Tensor]:
        pooled = batch.pop(_POOLED)
        hidden = forward(**batch).last_hidden_state
        pooled = to_device(pooled[:, : hidden.shape[1]].contiguous(), hidden.device)
        return self._stages.pool(hidden, pooled)[:, None]

    def prepare(self, payload: Payload) -> Job:
        settings = payload.apply_parameters(self._settings, _PARAMETERS)
        if isinstance(payload.inputs, dict):
            return self._compare(payload.inputs, settings)
        texts = read_each(payload.inputs, read_text, settings.max_inputs)
        return self._job(
            texts, settings, lambda rows, _: shaped_like(payload.inputs, _listed(rows, settings))
        )

    def prepare_route(self, request: Mapping[str, Any]) -> Job:
        ignored = ("input", "model", "user")
        given = {k: v for k, v in request.items() if k not in ignored and v is not None}
        settings = Payload(None, given).apply_parameters(self._settings, _PARAMETERS)
        match inputs := request.get("input"):
            case [int(), *_] | [[int(), *_], *_]:
                raise BadInput(
                    '"input" holds token ids, which mean other words to this model than to '
                    "OpenAI's. Send text. In LangChain, set check_embedding_ctx_length=False."
                )

        def wrap(vectors: Tensor, tokens: int) -> Any:
            data = [
                {"object": "embedding", "index": index, "embedding": vector}
                for index, vector in enumerate(_listed(vectors, settings))
            ]
            usage = {"prompt_tokens": tokens, "total_tokens": tokens}
            return {"object": "list", "data": data, "model": request.get("model"), "usage": usage}

        return self._job(read_each(inputs, read_text, settings.max_inputs, "input"), settings, wrap)

    def _compare(self, inputs: Mapping[str, Any], settings: Settings) -> Job:
        if inputs.keys() != {"source_sentence", "sentences"}:
            raise BadInput(
                '"inputs" must be a text, a list of texts, or {"source_sentence": ..., '
                f'"sentences": [...]}}, but is {shown(inputs)}.'
            )
        source = read_text('"source_sentence"', inputs["source_sentence"])
        others = read_each(inputs["sentences"], read_text, settings.max_inputs, "sentences")
        measure = _SIMILARITIES[self._stages.similarity.removesuffix("_product")]
        return self._job(
            [source, *others], settings, lambda rows, _: measure(rows[:1], rows[1:]).tolist()
        )

    def _job(
        self, texts: Sequence[Text], settings: Settings, wrap: Callable[[Tensor, int], Any]
    ) -> Job:
        if (settings.dimensions or 0) > self._width:
            raise BadInput(
                f"dimensions is {settings.dimensions}, but the model's vectors have {self._width}."
            )
        stages, prompt = self._stages, self._prompt(settings)
        cased = str.lower if stages.lowers_case else str
        prompted = [Text(text.name, (cased(prompt + text.parts[0]),)) for text in texts]
        skipped = 0 if stages.pools_prompt or not prompt else self._length_of(cased(prompt))
        sequences = [
            _mark_pooled(tokens, skipped) for tokens in self._tokenizer.encode(prompted, settings)
        ]

        def reply(pooled: Sequence[Tensor]) -> bytes:
            vectors = stages.project(torch.cat([*pooled]))[:, : settings.dimensions]
            if stages.normalizes if settings.normalize is None else settings.normalize:
                vectors = normalize(vectors)
            tokens = sum(len(sequence["input_ids"]) for sequence in sequences)
            return msgspec.json.encode(wrap(vectors, tokens))

        return Job(sequences, reply)

    def _prompt(self, settings: Settings) -> str:
        prompts = self._stages.prompts
        name = settings.prompt_name or self._stages.default_prompt
        if name and name not in prompts:
            raise BadInput(
                f"The model has no prompt named {name!r:.60}. It has {shown(list(prompts))}."
            )
        return prompts[name] if name else ""

    def _length_of(self, prompt: str) -> int:
        """Its tokens and the special ones before them."""
        ids = self._tokenizer.plain.encode(prompt)
        return len(ids) - (ids[-1] in self._tokenizer.plain.all_special_ids)


def _mark_pooled(tokens: Tokens, skipped: int) -> Tokens:
    length = len(tokens["input_ids"])
    skipped = min(skipped, length - 1)
    return tokens | {_POOLED: [0] * skipped + [1] * (length - skipped)}


def _listed(vectors: Tensor, settings: Settings) -> list[Any]:
    if settings.encoding_format == "float":
        return vectors.tolist()
    return [base64.b64encode(row.tobytes()).decode() for row in vectors.numpy().astype("<f4")]
