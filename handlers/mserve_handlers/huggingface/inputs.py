"""Reads a request's `inputs` as texts."""

import reprlib
from collections.abc import Callable
from typing import Any, TypeVar

from mserve_handlers.huggingface.bodies import BadInput
from mserve_handlers.huggingface.tokens import Text

Item = TypeVar("Item")


def read_each(
    inputs: Any, read: Callable[[str, Any], Item], max_inputs: int, key: str = "inputs"
) -> list[Item]:
    """One input or a list of them. `read` is given each one's name for messages, and its value."""
    if not isinstance(inputs, list):
        return [read("The input" if key == "inputs" else f'"{key}"', inputs)]
    if not inputs:
        raise BadInput(f'"{key}" is an empty list. Send at least one text.')
    if len(inputs) > max_inputs:
        raise BadInput(
            f'"{key}" has {len(inputs)} items, but one request may have {max_inputs}. '
            "Send several requests, or raise handler.max_inputs in model-config.yaml."
        )
    return [read(f"{key}[{index}]", item) for index, item in enumerate(inputs)]


def read_string(name: str, item: Any) -> str:
    if not isinstance(item, str):
        raise BadInput(f"{name} must be a string, but is {shown(item)}.")
    if not item.strip():
        raise BadInput(f"{name} has an empty text. Send some words.")
    return item


def read_text(name: str, item: Any) -> Text:
    return Text(name, (read_string(name, item),))


def read_text_or_pair(name: str, item: Any) -> Text:
    match item:
        case str():
            return read_text(name, item)
        case {"text": str(text), "text_pair": str(pair), **rest} if not rest:
            return Text(name, (read_string(name, text), read_string(name, pair)))
        case {"text": str(text), **rest} if rest in ({}, {"text_pair": None}):
            return read_text(name, text)
    raise BadInput(
        f'{name} must be a string, or a pair of strings as {{"text": ..., "text_pair": ...}}, '
        f"but is {shown(item)}."
    )


def shown(item: Any) -> str:
    return f"{reprlib.repr(item):.100}"
