"""Turns a request's bytes into the row and the headers that a TorchServe handler expects."""

import enum
import json
from typing import Any, NamedTuple

from mserve import forms
from mserve.wire import Kind, Request
from mserve_handlers.errors import PredictionException

# The server sets these, so a client must not be able to.
_RESERVED_HEADERS = {b"explain", b"describe", b"url_path"}


class Decoding(enum.Enum):
    TYPED = enum.auto()  # Forms are split, and JSON and text are parsed.
    BYTES = enum.auto()  # Forms are split: decode_input_request=false.
    RAW = enum.auto()  # Only multipart is split, as `curl -d` calls any text a form.


class Decoded(NamedTuple):
    row: dict[str, Any]
    headers: dict[str, Any]
    flaw: str  # Why the body reaches the handler as bytes although its type promised more.


def decode(request: Request, kind: Kind, decoding: Decoding) -> Decoded:
    """Raises PredictionException for a body that no handler could be given."""
    headers: dict[str, Any] = {
        name.decode("latin-1"): value.decode(errors="replace")
        for name, value in request.headers
        if name.lower() not in _RESERVED_HEADERS
    }
    headers["explain"] = str(kind is Kind.EXPLAIN)
    headers["url_path"] = request.url_path
    if kind is Kind.DESCRIBE:
        headers["describe"] = "True"

    row: dict[str, Any] = {}
    flaw = ""
    for name, value, content_type in _inputs(request, decoding):
        row[name] = value
        headers.setdefault(name, {"content-type": content_type})
        if content_type and decoding is Decoding.TYPED:
            try:
                row[name] = _parse(value, content_type)
            except ValueError as error:
                flaw = f"The {name} is not valid {forms.media_type(content_type)}: {error}"
    return Decoded(row, headers, flaw)


def _inputs(request: Request, decoding: Decoding) -> list[tuple[str, Any, str]]:
    inputs = [(name, value, "") for name, value in request.fields.items()] if request.fields else []
    if request.body is None:
        return inputs
    media_type = forms.media_type(request.content_type)
    is_urlencoded = media_type == forms.URLENCODED and decoding is not Decoding.RAW
    if not (is_urlencoded or media_type == forms.MULTIPART):
        return [*inputs, ("body", request.body, request.content_type)]
    try:
        return [*inputs, *forms.form_fields(request.content_type, request.body)]
    except ValueError as error:
        raise PredictionException(f"The body is not valid {media_type}: {error}", 400) from error


def _parse(value: bytearray, content_type: str) -> Any:
    media_type = forms.media_type(content_type)
    if media_type == "application/json":
        try:
            return json.loads(value)  # Not msgspec: handlers rely on NaN and on big integers.
        except RecursionError:
            raise PredictionException("The JSON is nested too deeply to be read.", 400) from None
    if media_type.startswith("text/"):
        return value.decode()
    return value
