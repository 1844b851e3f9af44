"""The example's requests: text, or a dictionary written in JSON or as a Python literal."""

import ast
import json
import re
import warnings
from collections.abc import Mapping
from typing import Any, NamedTuple

from mserve_handlers.huggingface.bodies import BadInput, read_body

_OPENS_AS_DICTIONARY = re.compile(r"""\{\s*["'](text|question|context|target)["']\s*:""")
# Python's parser takes hundreds of bytes of memory for each character.
_MAX_LITERAL_CHARACTERS = 200_000
_QUESTION = ("question", "context")


class Request(NamedTuple):
    # One text, or a question and its context.
    parts: tuple[str, ...]
    # None stands for the prediction.
    target: Any


def read_request(
    row: Any, content_type: str | None, is_question: bool, is_wrapped: bool
) -> Request:
    """`is_wrapped` says that a text may come as {"text": ...}."""
    value = _value(row, content_type)
    if isinstance(value, str) and (is_question or is_wrapped) and value.startswith("{"):
        value = _dictionary(value)
    fields = value if isinstance(value, Mapping) else {"text": value}
    keys = _QUESTION if is_question else ("text",)
    parts = [fields.get(key) for key in keys]
    texts = tuple(part for part in parts if isinstance(part, str) and part.strip())
    if len(texts) < len(keys):
        example = json.dumps(dict.fromkeys(keys, "some words"))
        raise BadInput(f"The request has no {' and '.join(keys)}. Send it like {example}.")
    try:
        "".join(texts).encode()
    except UnicodeError as error:
        raise BadInput("The text has half of a surrogate pair. Send whole characters.") from error
    return Request(texts, fields.get("target"))


def _value(row: Any, content_type: str | None) -> Any:
    if not isinstance(row, Mapping):
        return row
    value = row.get("data", row.get("body", row))
    if not isinstance(value, bytes | bytearray):
        return value  # An envelope has decoded it.
    as_text = "text/plain;" + (content_type or "").partition(";")[2]
    return read_body(bytearray(value), as_text).inputs


def _dictionary(text: str) -> Any:
    try:
        return json.loads(text, strict=False)
    except (ValueError, RecursionError) as error:
        cause = error
    if len(text) <= _MAX_LITERAL_CHARACTERS:
        try:
            with warnings.catch_warnings(action="ignore"):
                if isinstance(literal := ast.literal_eval(text), dict):
                    return literal
        except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
            pass
    if _OPENS_AS_DICTIONARY.match(text):
        raise BadInput(f"The request is neither JSON nor a Python dictionary: {cause}.")
    return text
