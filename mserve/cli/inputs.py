"""Turns the inputs on a command line into requests to a model."""

import argparse
import json
import os
import re
import sys
from contextlib import AbstractAsyncContextManager
from pathlib import Path

import aiohttp

from mserve.cli.client import Client
from mserve.cli.operator_parsers import Exit
from mserve.cli.outcome import Failure

_STDIN = "-"
_LIKE_A_PATH = re.compile(r"[\w~./\\-]*(/[\w.-]*|\.[A-Za-z]\w{1,4})|(\.{0,2}|~)/.*\.\w{2,5}")
_OPENS_AS_JSON = re.compile(rb"(\xef\xbb\xbf)?\s*[{\[]")
_MAX_PATH_CHARS = 4096

Input = Path | bytes


def find_inputs(arguments: argparse.Namespace) -> list[Input]:
    """Checks all of them before the first is sent. A file is read only when its turn comes."""
    words = arguments.inputs or [_STDIN]
    if _STDIN in words and (sys.stdin is None or (not arguments.inputs and sys.stdin.isatty())):
        raise Failure(Exit.USAGE, "Give a text or a file, or pipe the input in.")
    return [_find(word, arguments.text) for word in words]


def send(
    client: Client, route: str, arguments: argparse.Namespace, item: Input
) -> AbstractAsyncContextManager[aiohttp.ClientResponse]:
    try:
        body = item.read_bytes() if isinstance(item, Path) else item
    except OSError as error:
        raise Failure(Exit.USAGE, f"Cannot read {item!s}: {error.strerror}.") from error
    content_type = arguments.content_type
    if content_type is None:
        is_json = item.suffix.lower() == ".json" if isinstance(item, Path) else _is_json(body)
        content_type = "application/json" if is_json else ""
    elif not content_type.isprintable():
        raise Failure(Exit.USAGE, f"--content-type {content_type!a} is not a media type.")
    headers = list(arguments.header)
    if content_type and not any(name.lower() == "content-type" for name, _ in headers):
        headers.append(("Content-Type", content_type))
    return client.request("POST", [route, *arguments.model.segments], body=body, headers=headers)


def _find(word: str, is_text: bool) -> Input:
    if word == _STDIN:
        return sys.stdin.buffer.read()
    if not is_text and len(word) < _MAX_PATH_CHARS:
        if os.path.isdir(word):  # noqa: PTH112
            message = f"{word!r} is a folder. Name its files or, to send the word, add --text."
            raise Failure(Exit.USAGE, message)
        if os.path.exists(word):  # noqa: PTH110 - Path's raises for a text too long to be a name.
            return Path(word)
        if _LIKE_A_PATH.fullmatch(word):  # Scoring a mistyped name would hide the mistake.
            message = f"There is no file {word!r}. To send it as a text, add --text."
            raise Failure(Exit.USAGE, message)
    return os.fsencode(word)


def _is_json(body: bytes) -> bool:
    try:
        return bool(_OPENS_AS_JSON.match(body)) and json.loads(body) is not None
    except (ValueError, RecursionError):
        return False
