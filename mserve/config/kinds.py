"""The kinds of value that a setting can have. Each reads both text and YAML or JSON values."""

import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

from mserve.config.address import parse_address

_LARGEST_COUNT = 2**31 - 1
_DECIMAL = re.compile(r"[+-]?(\d+(\.\d*)?|\.\d+)(e[+-]?\d+)?", re.IGNORECASE)
_SIZE = re.compile(r"(\d{1,19}(?:\.\d{1,2})?) *([a-z]*)", re.IGNORECASE)
_BYTES_PER_UNIT = {
    "": 1,
    "b": 1,
    **{f"{prefix}b": 1000**power for power, prefix in enumerate("kmgt", 1)},
    **{f"{prefix}ib": 1024**power for power, prefix in enumerate("kmgt", 1)},
}
_QUOTE_PAIRS = ('""', "''", "\u201c\u201d", "\u2018\u2019")


@dataclass(frozen=True)
class Kind:
    """`parse` raises ValueError, whose text, if it has any, is a sentence for the user."""

    expects: str
    parse: Callable[[Any], Any]


def clean_text(value: object) -> str:
    """Text without the spaces and quotes that people put around it."""
    if not isinstance(value, str):
        raise ValueError
    text = value.strip()
    for opening, closing in map(tuple, _QUOTE_PAIRS):
        inner = text[1:-1]
        if len(text) > 1 and (text[0], text[-1]) == (opening, closing) and closing not in inner:
            return inner.strip()
    return text


def _line(value: object) -> str:
    text = clean_text(value)
    if re.search(r"[\x00-\x1f\x7f]", text):
        raise ValueError(r"It holds a control character; write a backslash as \\.")
    return text


def _items(value: object, separator: str) -> list[Any]:
    if isinstance(value, list | tuple):
        return list(value)
    if not isinstance(value, str):
        return [value]
    return [item for item in re.split(separator, clean_text(value)) if item.strip()]


def _number(value: object, low: float, high: float) -> float:
    if isinstance(value, str) and _DECIMAL.fullmatch(text := clean_text(value)):
        value = float(text)
    if isinstance(value, bool) or not isinstance(value, int | float) or not low <= value <= high:
        if isinstance(value, int | float) and value > high:
            raise ValueError(f"The most allowed is {high}.")
        raise ValueError
    return int(value) if value == int(value) else value


def integer(low: int, high: int = _LARGEST_COUNT, *, unit: str = "") -> Kind:
    def parse(value: object) -> int:
        number = _number(value, low, high)
        if not isinstance(number, int):
            raise ValueError
        return number

    bounds = f", {low} or more" if high == _LARGEST_COUNT else f" from {low} to {high}"
    return Kind(f"a whole number{f' of {unit}' if unit else ''}{bounds}", parse)


def duration(unit: str, *, allow_zero: bool = False) -> Kind:
    def parse(value: object) -> float:
        number = _number(value, 0, _LARGEST_COUNT)
        if number == 0 and not allow_zero:
            raise ValueError
        return number

    return Kind(f"a number of {unit}{', 0 or more' if allow_zero else ' above 0'}", parse)


def choice(*options: str, aliases: Mapping[str, str] | None = None) -> Kind:
    spellings = {option.lower(): option for option in options} | dict(aliases or {})

    def parse(value: object) -> str:
        if (option := spellings.get(clean_text(value).lower())) is None:
            raise ValueError
        return option

    return Kind(" or ".join(filter(None, [", ".join(options[:-1]), options[-1]])), parse)


def matching(pattern: str, expects: str) -> Kind:
    def parse(value: object) -> str:
        if not re.fullmatch(pattern, text := clean_text(value)):
            raise ValueError
        return text

    return Kind(expects, parse)


def address(*, http_port: int, https_port: int) -> Kind:
    return Kind(
        "http://host:port, https://host:port or unix:/path",
        lambda value: parse_address(clean_text(value), http_port=http_port, https_port=https_port),
    )


def _boolean(value: object) -> bool:
    if isinstance(value, bool):
        return value
    # TorchServe reads "yes" and "1" as false. Either reading could surprise, so refuse them.
    text = clean_text(value).lower()
    if text not in ("true", "false"):
        raise ValueError
    return text == "true"


def _size(value: object) -> int:
    size = _SIZE.fullmatch(clean_text(value))
    if size is None or size[2].lower() not in _BYTES_PER_UNIT:
        raise ValueError
    return int(_number(float(size[1]) * _BYTES_PER_UNIT[size[2].lower()], 1, 2**63))


def _path(value: object) -> Path:
    try:
        return Path(_line(value)).expanduser().absolute()
    except RuntimeError as error:
        raise ValueError("That home folder is unknown.") from error


def _existing(noun: str, is_right_type: Callable[[Path], bool]) -> Kind:
    def parse(value: object) -> Path:
        path = _path(value)
        try:
            path.stat()
        except OSError as error:
            raise ValueError(f"{path}: {error.strerror}.") from error
        if not is_right_type(path):
            raise ValueError(f"{path} is not a {noun}.")
        return path

    return Kind(f"an existing {noun}", parse)


def _pattern(value: object, flags: int = 0) -> re.Pattern[str]:
    text = _line(value)
    try:
        return re.compile(text, flags)
    except (re.error, OverflowError, RecursionError) as error:
        raise ValueError(f"In {text!r}: {error}.") from error


def _url_patterns(value: object) -> tuple[re.Pattern[str], ...]:
    # The comma of a repeat count such as {1,3} separates nothing.
    return tuple(_pattern(item, re.IGNORECASE) for item in _items(value, r",(?!\d*\})"))


def _model_list(value: object) -> tuple[str, ...]:
    """Split only at commas, since it takes the store to tell what a space means."""
    # Spaces around the = of name=url would otherwise make three models of one.
    text = "=".join(part.strip() for part in clean_text(value).split("="))
    return tuple(map(clean_text, _items(text, ",")))


def split_models(items: tuple[str, ...], store: Path | None) -> tuple[str, ...]:
    """Splits the items of a MODEL_LIST at their spaces, unless those belong to a path."""

    def is_one_path(item: str) -> bool:
        # By its folder too, so that a mistyped file in it is still reported as one name.
        paths = [os.path.expanduser(text) for text in (item, item.partition("=")[2])]  # noqa: PTH111
        spaced = [p for path in map(Path, paths) for p in (path, path.parent) if " " in str(p)]
        return any(map(os.path.exists, [*spaced, *(store / p for p in spaced if store)]))

    words = (word for item in items for word in ([item] if is_one_path(item) else item.split()))
    return tuple(word for word in map(clean_text, words) if word.lower() != "standalone")


def _device_ids(value: object) -> tuple[int, ...]:
    if isinstance(value, str):
        value = clean_text(value).strip("[]")
    return tuple(dict.fromkeys(map(integer(0).parse, _items(value, r"[\s,]+"))))


def _archive_files(value: object) -> tuple[str, ...]:
    names = tuple(map(_line, _items(value, ",")))
    for path in map(PurePosixPath, names):
        if path.is_absolute() or ".." in path.parts or not path.parts:
            raise ValueError(f"{str(path)!r} is not a file inside the archive.")
    return names


BOOLEAN = Kind("true or false", _boolean)
TEXT = Kind("one line of text", lambda value: " ".join(_line(value).split()))
PASSWORD = Kind("text, exactly as written", str)
TOKEN = matching(r"[!-~]+", "ASCII text without spaces")
HEADER_NAME = matching(r"[A-Za-z0-9!#$%&'*+.^_`|~-]+", "an HTTP header name")
SECONDS = duration("seconds")
SIZE = Kind("a size such as 6553500, 100MB or 2GiB", _size)
PATH = Kind("a path", _path)
FILE = _existing("file", Path.is_file)
FOLDER = _existing("folder", Path.is_dir)
PATTERN = Kind("a regular expression", _pattern)
URL_PATTERNS = Kind("regular expressions, separated by commas", _url_patterns)
MODEL_LIST = Kind("models, separated by commas or spaces", _model_list)
DEVICE_IDS = Kind("a list of GPU numbers such as [0, 1]", _device_ids)
ARCHIVE_FILES = Kind("a list of files in the archive", _archive_files)
