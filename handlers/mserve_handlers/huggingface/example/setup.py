"""The example's settings: `handler:` in the YAML, or setup_config.json in older archives."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

import msgspec

from mserve_handlers.errors import HandlerError
from mserve_handlers.huggingface.files import read_json
from mserve_handlers.huggingface.settings import Count, Settings, handler_section, read_settings

logger = logging.getLogger(__name__)

_FILE = "setup_config.json"
# config.json and the weights already say these.
_REDUNDANT = {"num_labels", "embedding_name"}
_WITHOUT_EFFECT = {"BetterTransformer", "FasterTransformer", "model_parallel"}
_CHOICES = ("mode", "save_mode")
_SHARED = ("accelerate", "explain_steps", "explain_chunk_tokens", "trust_remote_code")


class Setup(msgspec.Struct, frozen=True):
    mode: Literal[
        "sequence_classification", "token_classification", "question_answering", "text_generation"
    ]
    model_name: str = ""
    save_mode: Literal["pretrained", "torchscript"] = "pretrained"
    max_length: Count = 150
    do_lower_case: bool | None = None
    captum_explanation: bool = False


def read_setup(folder: Path, model_config: Mapping[str, Any]) -> tuple[Setup, Settings]:
    """The example's own settings, and those that it shares with the `huggingface` handler."""
    section = handler_section(model_config)
    values = {
        str(key): _cleaned(key, value)
        for key, value in (read_json(folder / _FILE) | {**section}).items()
    }
    for key, value in values.items():
        if key in _WITHOUT_EFFECT:
            if str(value).lower() not in ("false", "0", "none"):
                logger.warning("%s has no effect: transformers no longer has it.", key)
        elif key not in {*Setup.__struct_fields__, *_REDUNDANT, *_SHARED}:
            logger.warning("The handler's setting %r has no effect.", key)
    try:
        setup = msgspec.convert(values, Setup, strict=False)
    except msgspec.ValidationError as error:
        raise HandlerError(
            f"The settings in {_FILE}, or under handler in model-config.yaml, cannot be used: "
            f"{error}. mode must be sequence_classification, token_classification, "
            "question_answering or text_generation, and save_mode pretrained or torchscript."
        ) from error
    return setup, read_settings({"handler": {key: values[key] for key in _SHARED if key in values}})


def _cleaned(key: str, value: Any) -> Any:
    if not isinstance(value, str):
        return value
    return value.strip().lower() if key in _CHOICES else value.strip()
