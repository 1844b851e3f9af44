"""What can be set under `handler:` in model-config.yaml, and what a request may override."""

import logging
from collections.abc import Mapping
from typing import Annotated, Any, Literal, TypeVar

import msgspec

from mserve_handlers.errors import HandlerError
from mserve_handlers.huggingface.parameters import advice, converted, types_of

logger = logging.getLogger(__name__)

Count = Annotated[int, msgspec.Meta(ge=1)]
Overlap = Annotated[int, msgspec.Meta(ge=0)]
Template = Annotated[str, msgspec.Meta(pattern=r"\{\}", max_length=1000)]
ScoreFunction = Literal["softmax", "sigmoid", "none"]
Pooling = Literal["cls", "max", "mean", "mean_sqrt_len_tokens", "weightedmean", "lasttoken"]


class SharedSettings(msgspec.Struct, frozen=True):
    """Those that a model has whether or not it generates text."""

    # The handler fills this in with the task that it finds.
    task: str = ""
    dtype: Literal["float32", "bfloat16", "float16"] = "float32"
    trust_remote_code: bool = False
    accelerate: bool = True
    max_length: Count | None = None


AnySettings = TypeVar("AnySettings", bound=SharedSettings)


class Settings(SharedSettings, frozen=True):
    max_inputs: Count = 1024
    max_request_tokens: Count = 65_536
    explain_steps: Count = 50
    explain_chunk_tokens: Count = 256
    pooling: Pooling | None = None

    # The rest are defaults for a request's parameters.
    truncation: bool = False
    top_k: Count | None = 1
    function_to_apply: ScoreFunction | None = None

    # Token classification.
    aggregation_strategy: Literal["none", "simple", "first", "average", "max"] = "simple"
    ignore_labels: frozenset[str] = frozenset({"O"})
    stride: Overlap | None = None

    # Question answering.
    max_answer_len: Count = 15
    handle_impossible_answer: bool = False
    align_to_words: bool = True
    max_seq_len: Count | None = None
    doc_stride: Overlap | None = None
    max_question_len: Count | None = None

    # Fill-mask.
    targets: list[str] | str | None = None

    # Zero-shot classification.
    candidate_labels: list[str] | str | None = None
    hypothesis_template: Template = "This example is {}."
    multi_label: bool = False

    # Embeddings.
    normalize: bool | None = None
    prompt_name: str | None = None
    dimensions: Count | None = None
    encoding_format: Literal["float", "base64"] = "float"
    truncation_direction: Literal["left", "right"] | None = None

    # Reranking.
    top_n: Count | None = None
    return_documents: bool = False


_DEFAULTS_BY_TASK = {"fill-mask": Settings(top_k=5), "image-classification": Settings(top_k=5)}


def handler_section(model_config: Mapping[str, Any]) -> Mapping[Any, Any]:
    section = model_config.get("handler") or {}
    if not isinstance(section, Mapping):
        raise HandlerError(
            f"In model-config.yaml, handler is {section!r:.60}, but must hold keys and values, "
            "such as `handler: {truncation: true}`."
        )
    return section


def read_settings(model_config: Mapping[str, Any], task: str = "") -> Settings:
    settings = configure(_DEFAULTS_BY_TASK.get(task, Settings()), model_config)
    return msgspec.structs.replace(settings, task=task)


def configure(settings: AnySettings, model_config: Mapping[str, Any]) -> AnySettings:
    """These defaults, with what model-config.yaml changes. The task is left to `detect`."""
    types, changes = types_of(type(settings)), {}
    for key, value in handler_section(model_config).items():
        if key not in types:
            hint = advice(str(key), types)
            logger.warning("In model-config.yaml, %r under handler has no effect. %s", key, hint)
        elif key != "task":
            try:
                changes[key] = converted(key, value, types[key])
            except ValueError as error:
                raise HandlerError(f"In model-config.yaml, handler.{error}") from error
    return msgspec.structs.replace(settings, **changes)
