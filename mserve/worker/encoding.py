"""Turns what a handler returns into a reply."""

import contextlib
import io
import json
import re
import sys
from typing import Any

import msgspec

from mserve.wire import Reply
from mserve_handlers.context import RequestProcessor
from mserve_handlers.errors import PredictionException

_HEADER_NAME = re.compile(r"[A-Za-z0-9!#$%&'*+.^_`|~-]+")
_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0a-\x1f\x7f\ud800-\udfff]")
_SERVERS_HEADERS = {"connection", "content-length", "transfer-encoding", "date", "x-request-id"}
_INDENTED_BYTES = 1 << 15
_TEXT = {"Content-Type": "text/plain; charset=utf-8"}
_BINARY = {"Content-Type": "application/octet-stream"}
_JSON = {"Content-Type": "application/json"}


def encode(index: int, result: Any, request: RequestProcessor, max_bytes: int) -> Reply:
    """Never raises: a result that cannot be sent fails its own request and no other."""
    if isinstance(result, PredictionException):
        result.__traceback__ = None  # Its frames would keep the request's tensors in a cycle.
        return refusal(index, result)
    try:
        body, headers = _serialise(result)
        if len(body) > max_bytes:
            raise PredictionException(
                f"The reply is {len(body):,} bytes, over the limit of {max_bytes:,}. "
                "Raise max_response_size in config.properties."
            )
        if not request.has_reply_settings():
            return Reply(index, 200, body, headers)
        status = _checked_status(request.get_response_status_code())
        reason = _checked_text("status phrase", request.get_response_status_phrase() or "")
        return Reply(index, status, body, _checked_headers(request, headers), reason)
    except PredictionException as error:
        return refusal(index, error)


def refusal(index: int, error: PredictionException) -> Reply:
    code = error.error_code
    status = code if isinstance(code, int) and 200 <= code <= 599 else 500
    return failure(index, int(status), str(error.message))


def failure(index: int, status: int, message: str) -> Reply:
    # Messages quote users' text, which may hold halves of surrogate pairs.
    return Reply(index, status, error=message.encode(errors="backslashreplace").decode())


def _serialise(result: Any) -> tuple[bytes, dict[str, str]]:
    try:
        if isinstance(result, str):
            return result.encode(), _TEXT
        if isinstance(result, (bytes, bytearray)):
            return bytes(result), _BINARY
        if (torch := sys.modules.get("torch")) and isinstance(result, torch.Tensor):
            saved = io.BytesIO()
            # A row of a batch is a view, and saving it would send the other callers' rows too.
            torch.save(result.detach().clone(), saved)
            return saved.getvalue(), _BINARY
        return _to_json(result), _JSON
    except Exception as error:
        raise PredictionException(
            f"Unsupported model output data type. {error}. "
            "Return bytes, a str, a tensor, or values that JSON can hold.",
            503,
        ) from error


def _to_json(value: Any) -> bytes:
    compact = _json.encode(value).encode()
    # TorchServe indents, for people. Depth makes that quadratic, and nobody reads a large reply.
    if len(compact) <= _INDENTED_BYTES:
        with contextlib.suppress(msgspec.DecodeError, RecursionError):  # NaN and Infinity
            if len(indented := msgspec.json.format(compact, indent=2)) <= 8 * _INDENTED_BYTES:
                return indented
    return compact


def _array_to_list(value: Any) -> Any:
    if hasattr(value, "tolist"):
        return value.tolist()
    raise TypeError(f"A value of type {type(value).__name__} cannot be serialised as JSON")


_json = json.JSONEncoder(default=_array_to_list)


def _checked_status(status: Any) -> int:
    if not (isinstance(status, int) and 200 <= status <= 599):
        raise PredictionException(f"The handler set the status {status!r}; use 200 to 599.")
    return int(status)


def _checked_headers(request: RequestProcessor, usual: dict[str, str]) -> dict[str, str]:
    headers = dict(usual)
    for name, value in request.get_response_headers().items():
        if not (isinstance(name, str) and _HEADER_NAME.fullmatch(name)):
            raise PredictionException(f"The handler set a header with the invalid name {name!r}.")
        if name.lower() not in _SERVERS_HEADERS:
            spelling = "Content-Type" if name.lower() == "content-type" else name
            headers[spelling] = _checked_text(f"header {name}", str(value))
    return headers


def _checked_text(what: str, text: str) -> str:
    if text and _CONTROL_CHARACTER.search(text := str(text)):
        raise PredictionException(
            f"The handler's {what} holds a line break or control character: {text[:200]!r}"
        )
    return text
