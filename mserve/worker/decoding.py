"""Turns a request's bytes into the row and the headers that a TorchServe handler expects."""

import enum
import functools
import json
from collections.abc import Callable
from typing import Any

from mserve import forms
from mserve.wire import Kind, Request
from mserve_handlers.context import RequestProcessor
from mserve_handlers.errors import PredictionException

# The server sets these, so a client must not be able to.
_RESERVED_HEADERS = {b"explain", b"describe", b"url_path"}


class Decoding(enum.IntEnum):
    TYPED = enum.auto()  # Forms are split, and JSON and text are parsed.
    BYTES = enum.auto()  # Forms are split: decode_input_request=false.
    RAW = enum.auto()  # Only multipart is split, as `curl -d` calls any text a form.


class Incoming(RequestProcessor):
    """A decoded request. Most handlers never look at headers, so those wait until one does."""

    flaw = ""  # Why an input reaches the handler as bytes although its type promised more.
    _input_types: dict[str, str] | None = None

    def __init__(self, index: int, request: Request, kind: Kind, decoding: Decoding) -> None:
        """Raises PredictionException for a body that no handler could be given."""
        self.index = index  # In its batch.
        self.request = request
        self._kind = kind
        self._response_header = {}
        body = request.body
        is_form, parse = _treatment(request.content_type, decoding)
        if is_form or body is None or request.fields:
            self.row = self._named_inputs(is_form, decoding)
        else:
            self.row = {"body": self._parsed("body", body, parse) if parse else body}

    @property
    def hint(self) -> str:
        """For a handler that fails on what `curl -d` made of plain text or JSON."""
        is_form = forms.media_type(self.request.content_type) == forms.URLENCODED
        if not is_form or {"data", "body"} & (self._input_types or {"body": ""}).keys():
            return ""
        return (
            " The request was a form with no `data` or `body` field, which is what `curl -d` "
            "sends. For anything else, set its Content-Type, or use `curl -T FILE`."
        )

    @functools.cached_property
    def _request_header(self) -> dict[str, Any]:  # type: ignore[override]
        request = self.request
        types = {"body": request.content_type} if self._input_types is None else self._input_types
        headers: dict[str, Any] = {name: {"content-type": each} for name, each in types.items()}
        for name, value in request.headers:
            if name.lower() not in _RESERVED_HEADERS:
                headers[name.decode("latin-1")] = value.decode(errors="replace")
        headers["explain"] = str(self._kind is Kind.EXPLAIN)
        headers["url_path"] = request.url_path
        if self._kind is Kind.DESCRIBE:
            headers["describe"] = "True"
        return headers

    def _named_inputs(self, is_form: bool, decoding: Decoding) -> dict[str, Any]:
        request = self.request
        inputs: list[tuple[str, Any, str]] = [
            (*field, "") for field in (request.fields or {}).items()
        ]
        if request.body is not None and is_form:
            try:
                inputs += forms.form_fields(request.content_type, request.body)
            except ValueError as error:
                media_type = forms.media_type(request.content_type)
                raise PredictionException(
                    f"The body is not valid {media_type}: {error}", 400
                ) from error
        elif request.body is not None:
            inputs.append(("body", request.body, request.content_type))
        self._input_types = {name: content_type for name, _, content_type in inputs}
        return {
            name: self._parsed(name, value, _treatment(content_type, decoding)[1])
            for name, value, content_type in inputs
        }

    def _parsed(self, name: str, value: Any, parse: Callable[[Any], Any] | None) -> Any:
        try:
            return parse(value) if parse else value
        except RecursionError:
            raise PredictionException("The JSON is nested too deeply to be read.", 400) from None
        except ValueError as error:
            self.flaw = (
                f"The {name} is not valid {'JSON' if parse is json.loads else 'UTF-8'}: {error}"
            )
            return value


@functools.lru_cache(maxsize=256)
def _treatment(content_type: str, decoding: Decoding) -> tuple[bool, Callable[[Any], Any] | None]:
    """Whether a body of this type is a form to be split, and what parses it if not."""
    media_type = forms.media_type(content_type)
    if media_type == forms.MULTIPART or (
        media_type == forms.URLENCODED and decoding != Decoding.RAW
    ):
        return True, None
    if decoding is Decoding.TYPED and media_type == "application/json":
        return False, json.loads  # Not msgspec: handlers rely on NaN and on big integers.
    if decoding is Decoding.TYPED and media_type.startswith("text/"):
        return False, bytearray.decode
    return False, None
