"""What a generating model can set under `handler:` in model-config.yaml."""

import logging
from collections.abc import Mapping
from typing import Annotated, Any, Literal

import msgspec

from mserve_handlers.errors import HandlerError

logger = logging.getLogger(__name__)

Count = Annotated[int, msgspec.Meta(ge=1)]


class Settings(msgspec.Struct, frozen=True):
    task: str | None = None
    dtype: Literal["float32", "bfloat16", "float16"] = "float32"
    trust_remote_code: bool = False
    accelerate: bool = True
    max_length: Count | None = None
    max_new_tokens: Count | None = None
    max_inputs: Count = 128
    max_sequences: Count = 32
    max_cache_mb: Count = 2048


def read_settings(model_config: Mapping[str, Any]) -> Settings:
    section = model_config.get("handler") or {}
    if isinstance(section, Mapping):
        known = Settings.__struct_fields__
        for key in section.keys() - set(known):
            logger.warning(
                "In model-config.yaml, %r under handler has no effect. The settings are %s.",
                key,
                ", ".join(known),
            )
        section = {
            key: value.strip().lower() if isinstance(value, str) else value
            for key, value in section.items()
            if key in known
        }
    try:
        return msgspec.convert(section, Settings, strict=False)
    except msgspec.ValidationError as error:
        raise HandlerError(
            f"In model-config.yaml, the handler section is not valid: {error}. "
            "docs/generation.md lists its settings."
        ) from error
