"""Reads YAML within bounds, with errors that say where the fault is."""

import itertools
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mserve.config.files import read_bounded
from mserve.config.schema import quoted
from mserve.errors import ConfigError

if TYPE_CHECKING:
    import yaml

MAX_YAML_BYTES = 2**20
MAX_YAML_DEPTH = 64
MAX_YAML_EXPANDED_SIZE = 4 * MAX_YAML_BYTES

_MAX_REPEATS_SHOWN = 10
# YAML reads 1:30:00 as a number in base 60, in time quadratic in its length.
_ENDLESS_NUMBER = re.compile(r"[-+]?[\d_:]{4000}")


def read_yaml(path: Path, warnings: list[str] | None = None) -> dict[str, Any]:
    """The mapping that a YAML file holds; {} if it is empty. Adds repeated keys to `warnings`."""
    import yaml

    data = read_bounded(path, MAX_YAML_BYTES)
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
    if warnings is not None:
        warnings += _repeats_in(data, path)
    return document


def _repeats_in(data: bytes, path: Path) -> Iterator[str]:
    """Not errors, as TorchServe serves such a file, with the last value."""
    import yaml

    for root in yaml.compose_all(data, yaml.CSafeLoader):
        for first, again in itertools.islice(_repeated_keys(root, set()), _MAX_REPEATS_SHOWN):
            yield (
                f"{path.name} sets {quoted(again.value)} on line {first.start_mark.line + 1} and, "
                f"differently, on line {again.start_mark.line + 1}. The last counts: remove one."
            )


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
