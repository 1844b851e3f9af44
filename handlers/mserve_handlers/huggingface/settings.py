"""What can be set under `handler:` in model-config.yaml, and what a request may override."""

import difflib
import logging
from collections.abc import Mapping
from typing import Annotated, Any, Literal

import msgspec

from mserve_handlers.errors import HandlerError

logger = logging.getLogger(__name__)

Count = Annotated[int, msgspec.Meta(ge=1)]
ScoreFunction = Literal["softmax", "sigmoid", "none"]


class Settings(msgspec.Struct, frozen=True):
    # The handler fills this in with the task that it finds.
    task: str = ""
    dtype: Literal["float32", "bfloat16", "float16"] = "float32"
    trust_remote_code: bool = False
    accelerate: bool = True
    max_length: Count | None = None
    max_inputs: Count = 1024
    max_request_tokens: Count = 65_536
    explain_steps: Count = 50
    explain_chunk_tokens: Count = 1024

    # Defaults for a request's parameters.
    truncation: bool = False
    top_k: Count | None = 1
    function_to_apply: ScoreFunction | None = None


_EXPECTED = {
    "task": "a task's name, such as text-classification",
    "dtype": "float32, bfloat16 or float16",
    **dict.fromkeys(("explain_steps", "explain_chunk_tokens"), "a whole number from 1 up"),
    "function_to_apply": "softmax, sigmoid or none",
    "top_k": "a whole number from 1 up, or null for every label",
    **dict.fromkeys(("trust_remote_code", "accelerate", "truncation"), "true or false"),
    **dict.fromkeys(("max_length", "max_inputs", "max_request_tokens"), "a whole number from 1 up"),
}


def override(settings: Settings, key: str, value: object) -> Settings:
    """A copy with one value changed. ValueError says what the value should have been."""
    cleaned = value.strip().lower() if isinstance(value, str) else value
    try:
        checked = msgspec.convert({key: cleaned}, Settings, strict=False)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise ValueError(f"{key} is {value!r:.60}, but must be {_EXPECTED[key]}.") from error
    return msgspec.structs.replace(settings, **{key: getattr(checked, key)})


def read_settings(model_config: Mapping[str, Any]) -> Settings:
    section = model_config.get("handler") or {}
    if not isinstance(section, Mapping):
        raise HandlerError(
            f"In model-config.yaml, handler is {section!r:.60}, but must hold keys and values, "
            "such as `handler: {truncation: true}`."
        )
    settings = Settings()
    for key, value in section.items():
        if key not in Settings.__struct_fields__:
            _warn_unknown(str(key))
            continue
        try:
            settings = override(settings, key, value)
        except ValueError as error:
            raise HandlerError(f"In model-config.yaml, handler.{error}") from error
    return settings


def _warn_unknown(key: str) -> None:
    known = Settings.__struct_fields__
    close = difflib.get_close_matches(key.lower(), known, n=1)
    advice = f"Did you mean {close[0]}?" if close else f"The settings are {', '.join(known)}."
    logger.warning("In model-config.yaml, %r under handler has no effect. %s", key, advice)
