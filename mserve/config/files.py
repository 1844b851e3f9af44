"""Reads properties, YAML and JSON within bounds, with errors that say where the fault is."""

import itertools
import json
import logging
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mserve.config.schema import quoted
from mserve.errors import ConfigError

if TYPE_CHECKING:
    import yaml

log = logging.getLogger(__name__)

MAX_PROPERTIES_BYTES = 16 * 2**20
MAX_YAML_BYTES = 2**20
MAX_YAML_DEPTH = 64
MAX_YAML_EXPANDED_SIZE = 4 * MAX_YAML_BYTES

_MAX_REPEATS_SHOWN = 10
_SPACE_AFTER_CONTINUATION = re.compile(r"(?<=\\)[ \t]+(?=[\r\n]|\Z)")
_LINE_BREAK = re.compile(r"\r\n?|\n")
# YAML reads 1:30:00 as a number in base 60, in time quadratic in its length.
_ENDLESS_NUMBER = re.compile(r"[-+]?[\d_:]{4000}")


@dataclass(frozen=True)
class Property:
    key: str
    value: str
    line: int
    source: str
    """The entry as it stands in the file, escapes included."""


def read_properties(path: Path) -> list[Property]:
    import javaproperties

    data = _read(path, MAX_PROPERTIES_BYTES)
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


def read_yaml(path: Path) -> dict[str, Any]:
    """The mapping that a YAML file holds; {} if the file is empty. Logs repeated keys."""
    import yaml

    data = _read(path, MAX_YAML_BYTES)
    try:
        _check_bounds(yaml.parse(data, yaml.CSafeLoader), path)
        documents = [doc for doc in yaml.load_all(data, yaml.CSafeLoader) if doc is not None]
    except yaml.MarkedYAMLError as error:
        raise ConfigError(_describe_syntax_error(error, path)) from error
    except yaml.YAMLError as error:
        raise ConfigError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
    except (ValueError, LookupError, AttributeError, TypeError, OverflowError) as error:
        # PyYAML lets these escape from a value that only looks like a date or a number.
        raise ConfigError(f"{path} has an unreadable value ({error}). Put it in quotes.") from error
    if len(documents) > 1:
        raise ConfigError(f"{path} holds {len(documents)} YAML documents. Remove the --- lines.")
    document = documents[0] if documents else {}
    if not isinstance(document, dict):
        raise ConfigError(
            f"{path} must hold 'key: value' lines, with a space after each colon, "
            f"not {quoted(document)}."
        )
    # Not an error, as TorchServe serves such a file, with the last value.
    for root in yaml.compose_all(data, yaml.CSafeLoader):
        for first, again in itertools.islice(_repeated_keys(root, set()), _MAX_REPEATS_SHOWN):
            log.warning(
                "%s sets %s on line %d and, differently, on line %d. The last counts: remove one.",
                *(path, quoted(again.value), first.start_mark.line + 1, again.start_mark.line + 1),
            )
    return document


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


def _read(path: Path, max_bytes: int) -> bytes:
    try:
        with path.open("rb") as file:
            data = file.read(max_bytes + 1)
    except OSError as error:
        raise ConfigError(f"Cannot read {path}: {error.strerror}.") from error
    if len(data) > max_bytes:
        raise ConfigError(f"{path} is over {max_bytes >> 20} MiB, too large for a settings file.")
    return data


def _check_bounds(events: Iterable["yaml.Event"], path: Path) -> None:
    """Measures the document as its aliases would expand it, before anything is built."""
    import yaml

    size = 0
    anchored: dict[str | None, tuple[int, int]] = {}  # The size and height of each anchor.
    unfinished: list[tuple[str | None, int]] = []  # Anchor, and the size when it began.
    heights = [0]  # The tallest child so far of the document and of each unfinished collection.
    for event in events:
        height = 0
        if isinstance(event, yaml.CollectionStartEvent):
            unfinished.append((event.anchor, size))
            heights.append(0)
            anchored[event.anchor] = (0, MAX_YAML_DEPTH + 1)  # An alias inside itself never ends.
            size += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, start = unfinished.pop()
            height = heights.pop() + 1
            anchored[anchor] = (size - start, height)
        elif isinstance(event, yaml.ScalarEvent):
            if (event.tag or not event.style) and _ENDLESS_NUMBER.match(event.value):
                raise ConfigError(f"{path} has a number that is too long. Put it in quotes.")
            anchored[event.anchor] = (len(event.value) + 1, 0)
            size += len(event.value) + 1
        elif isinstance(event, yaml.AliasEvent):
            added, height = anchored.get(event.anchor, (0, 0))
            size += added
        heights[-1] = max(heights[-1], height)
        if len(unfinished) + height > MAX_YAML_DEPTH:
            raise ConfigError(f"{path} is nested more than {MAX_YAML_DEPTH} levels deep.")
        if size > MAX_YAML_EXPANDED_SIZE:
            raise ConfigError(
                f"{path} has aliases that expand it to over {MAX_YAML_EXPANDED_SIZE >> 20} MiB."
            )


def _repeated_keys(node: "yaml.Node", seen: set[int]) -> Iterator[tuple["yaml.Node", "yaml.Node"]]:
    """Both places of each key that one mapping gives two different values."""
    import yaml

    if id(node) in seen:  # Reached again through an alias.
        return
    seen.add(id(node))
    if isinstance(node, yaml.SequenceNode):
        for item in node.value:
            yield from _repeated_keys(item, seen)
    elif isinstance(node, yaml.MappingNode):
        earlier: dict[object, tuple[yaml.Node, yaml.Node]] = {}
        for key, value in node.value:
            old_key, old_value = earlier.get(_content(key), (key, value))
            is_repeat = old_key is not key and key.value != "<<"  # Merges add up.
            if is_repeat and _content(old_value) != _content(value):
                yield old_key, key
            earlier[_content(key)] = key, value
            yield from _repeated_keys(value, seen)


def _content(node: "yaml.Node") -> object:
    """Equal for nodes that differ only in their quotes, layout and order of keys."""
    import yaml

    if isinstance(node, yaml.MappingNode):
        return frozenset((_content(key), _content(value)) for key, value in node.value)
    if isinstance(node, yaml.SequenceNode):
        return tuple(map(_content, node.value))
    return node.tag, node.value


def _describe_syntax_error(error: "yaml.MarkedYAMLError", path: Path) -> str:
    where = f"{path}, line {error.problem_mark.line + 1}" if error.problem_mark else str(path)
    context = ""
    if error.context and error.context_mark:
        context = f" ({error.context}, from line {error.context_mark.line + 1})"
    return (
        f"{where} is not valid YAML: {error.problem}{context}. Indent with spaces, not tabs, "
        "follow each colon with a plain space, not a no-break one, "
        "and quote values that hold punctuation."
    )
