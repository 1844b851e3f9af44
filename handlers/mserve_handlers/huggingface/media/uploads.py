"""Reads a request that carries a file: as raw bytes, in a form, or as base64 inside JSON."""

import base64
import re
import reprlib
from collections.abc import Mapping
from typing import Any

from mserve_handlers.huggingface.bodies import BadInput, Payload, read_body, read_form

_SHAPE = (
    "Send the file as the body (curl -T FILE), in a form (curl -F data=@FILE), "
    'or as {"inputs": "<base64>", "parameters": {...}}.'
)
_OPENS_AS_OBJECT = re.compile(rb"(\xef\xbb\xbf)?\s*\{|\xff\xfe\{\x00")
# Every format of file has a byte that is not text within this many.
_SNIFFED_BYTES = 512
_TEXT = re.compile(rb"(?:\xef\xbb\xbf)?([\t\n\r -~]*)")


def read_upload(row: Mapping[str, bytearray], content_type: str | None) -> Payload:
    """The inputs are the file's bytes, unless the request is JSON. Pass them to `file_bytes`."""

    def read(body: bytearray) -> Payload:
        is_json = _OPENS_AS_OBJECT.match(body)
        return read_body(body, _as_json(content_type)) if is_json else Payload(body)

    return read_form(row, _SHAPE, read)


def file_bytes(value: Any) -> bytes | bytearray:
    """A file, from its bytes or its base64, which may be a browser's `data:` URL."""
    if isinstance(value, bytearray) and _TEXT.fullmatch(value[:_SNIFFED_BYTES]):
        value = value.decode("utf-8-sig", errors="replace")
    if isinstance(value, str):
        value = _from_base64(value)
    if not isinstance(value, bytes | bytearray):
        raise BadInput(f"The input is {reprlib.repr(value):.60}, but must be one file. {_SHAPE}")
    if not value:
        raise BadInput(f"The file is empty. {_SHAPE}")
    return value


def _as_json(content_type: str | None) -> str:
    return "application/json;" + (content_type or "").partition(";")[2]


def _from_base64(text: str) -> bytes:
    encoded = "".join(text.rpartition("base64,")[2].splitlines()).strip()
    try:
        return base64.b64decode(encoded + "=" * (-len(encoded) % 4), b"-_", validate=True)
    except ValueError as error:
        raise BadInput(
            f"The input {text[:60]!r} is not base64. URLs and paths are never opened. {_SHAPE}"
        ) from error
