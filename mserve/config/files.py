"""Reads properties and JSON within bounds, with errors that say where the fault is."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mserve.config.schema import quoted
from mserve.errors import ConfigError

MAX_PROPERTIES_BYTES = 16 * 2**20

_SPACE_AFTER_CONTINUATION = re.compile(r"(?<=\\)[ \t]+(?=[\r\n]|\Z)")
_LINE_BREAK = re.compile(r"\r\n?|\n")


@dataclass(frozen=True)
class Property:
    key: str
    value: str
    line: int
    source: str
    """The entry as it stands in the file, escapes included."""


def read_properties(path: Path) -> list[Property]:
    import javaproperties

    data = read_bounded(path, MAX_PROPERTIES_BYTES)
    # Bytes that do not decode are harmless in a comment. In a value, the caller refuses them.
    text = data.decode(json.detect_encoding(data), errors="replace")
    if "\0" in text:
        raise ConfigError(f"{path} is not a text file. It must hold key=value lines.")
    properties = []
    line = 1
    try:
        for entry in javaproperties.parse(_SPACE_AFTER_CONTINUATION.sub("", text)):
            if isinstance(entry, javaproperties.KeyValue):
                properties.append(Property(entry.key, entry.value, line, entry.source))
            line += len(_LINE_BREAK.findall(entry.source))
    except javaproperties.InvalidUEscapeError as error:
        raise ConfigError(
            rf"{path}, line {line}: \u must be followed by four hexadecimal digits. "
            r"Write a backslash as \\."
        ) from error
    return properties


def parse_json(text: str, repeated: list[str] | None = None) -> Any:
    """Raises ValueError, as a kind's parser does. Adds to `repeated` each key that lost a value."""

    def as_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        kept = dict(pairs)
        if repeated is not None:
            repeated.extend(key for key, value in pairs if value != kept[key])
        return kept

    text = text.strip()
    if text[:2] in ('"{', "'{") and text[-1] == text[0]:
        text = text[1:-1]
    try:
        return json.loads(text, object_pairs_hook=as_object)
    except RecursionError as error:
        raise ValueError("It is nested too deeply.") from error
    except json.JSONDecodeError as error:
        if error.pos >= len(text):
            raise ValueError("It stops early; end each line but its last with \\.") from error
        raise ValueError(f"{error.msg}: {text[error.pos : error.pos + 30]!r}.") from error


def json_object(value: object, what: str) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise ValueError(f"{what} must be an object, not {quoted(value)}.")
    return value


def model_versions(models: object) -> Iterator[tuple[str, str, dict[str, Any]]]:
    """Walks TorchServe's {name: {version: {key: value}}}, checking its shape."""
    for name, versions in json_object(models, "The list of models").items():
        for version, keys in json_object(versions, f"Model {quoted(name)}").items():
            yield name, version, json_object(keys, f"Version {quoted(version)} of {quoted(name)}")


def read_bounded(path: Path, max_bytes: int) -> bytes:
    try:
        with path.open("rb") as file:
            data = file.read(max_bytes + 1)
    except OSError as error:
        raise ConfigError(f"Cannot read {path}: {error.strerror}.") from error
    if len(data) > max_bytes:
        raise ConfigError(f"{path} is over {max_bytes >> 20} MiB, too large for a settings file.")
    return data
