"""Reads a request's bytes as the Inference API's inputs and parameters."""

import codecs
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import msgspec
from multipart import parse_options_header

from mserve_handlers.context import RequestProcessor
from mserve_handlers.errors import PredictionException
from mserve_handlers.huggingface.parameters import checked, types_of
from mserve_handlers.huggingface.settings import Settings

_SHAPE = 'Send plain text, or JSON such as {"inputs": "A fine film.", "parameters": {"top_k": 2}}.'
# Clients of the Inference API send "options" to steer its cache and its cold starts.
_KEYS = ("inputs", "parameters", "options")
_OTHER_NAMES = {"truncate": "truncation"}
# Other APIs' names for the inputs. An object with one is a request, and not a text to be read.
_LIKE_INPUTS = {"input", "instances", "messages", "prompt", "query", "question", "text", "texts"}
_LIKE_INPUTS |= {"documents", "parameters", "sentences", "source_sentence"}
_OPENS_AS_JSON = re.compile(r'[{\["]')
_OPENS_AS_PAYLOAD = re.compile(r'\{\s*"(inputs|parameters)"\s*:')
# Python's own codecs, which are not character sets. Some take quadratic time.
_NOT_CHARSETS = {"idna", "punycode", "raw-unicode-escape", "undefined", "unicode-escape"}


class BadInput(PredictionException):
    def __init__(self, message: str) -> None:
        super().__init__(message, 400)


@dataclass(frozen=True, slots=True)
class Payload:
    inputs: Any
    parameters: Mapping[str, Any] = field(default_factory=dict)

    def apply_parameters(self, settings: Settings, allowed: Sequence[str]) -> Settings:
        if not self.parameters:
            return settings
        given = {_OTHER_NAMES.get(name, name): value for name, value in self.parameters.items()}
        types = {name: types_of(Settings).get(name, Any) for name in allowed}
        return msgspec.structs.replace(settings, **checked(given, types))


def read_payload(
    row: Mapping[str, bytearray], content_type: str | None, root_parameters: Sequence[str] = ()
) -> Payload:
    """`root_parameters` are those that may also stand beside "inputs"."""
    return read_form(row, _SHAPE, lambda body: read_body(body, content_type, root_parameters))


def read_form(
    row: Mapping[str, bytearray], advice: str, read: Callable[[bytearray], Payload]
) -> Payload:
    """A body, or a form with one field to `read` and perhaps another named parameters."""
    bodies = [body for name, body in row.items() if name != "parameters"]
    if len(bodies) != 1:
        raise BadInput(
            f"The form has {len(bodies)} fields besides parameters, but must have one. {advice}"
        )
    payload = read(bodies[0])
    if "parameters" not in row:
        return payload
    parameters = _as_object(row["parameters"], "The form's parameters")
    return Payload(payload.inputs, {**payload.parameters, **parameters})


def read_body(
    body: bytearray, content_type: str | None, root_parameters: Sequence[str] = ()
) -> Payload:
    text, media_type = _read_text(body, content_type, _SHAPE)
    says_json = media_type.endswith(("/json", "+json"))
    if not says_json and not text.startswith("{"):
        return Payload(text)
    try:
        document = msgspec.json.decode(text)
    except (msgspec.DecodeError, RecursionError) as error:
        if _was_meant_as_json(text, media_type, says_json):
            cause = "it is nested too deeply" if isinstance(error, RecursionError) else error
            raise BadInput(f"The JSON cannot be read: {cause}. {_SHAPE}") from error
        return Payload(text)
    if says_json or "inputs" in document:
        return _unwrap(document, root_parameters)
    if not media_type.startswith("text/") and (keys := sorted(_LIKE_INPUTS & document.keys())):
        raise BadInput(
            f'The JSON has "{keys[0]}" but no "inputs". Send {{"inputs": ...}} or, to have this '
            "very JSON read as a text, `Content-Type: text/plain`."
        )
    return Payload(text)


def read_route(request: RequestProcessor, task: str, own: Collection[str], name: str) -> str | None:
    """Which of the model's `own` /v1 routes the request came by, if it came by one."""
    route = (request.get_request_property("url_path") or "").strip("/")
    if not route.startswith("v1/"):
        return None
    if route not in own:
        raise BadInput(
            f"This model's task is {task}, which /{route:.60} does not serve. "
            f"Use /{' or /'.join([*own, f'predictions/{name}'])}, or another model."
        )
    return route


def read_object(row: Mapping[str, bytearray], content_type: str | None) -> dict[str, Any]:
    """The body of a request to a /v1 route."""
    if len(row) != 1:
        raise BadInput(f"The request is a form of {len(row)} fields. Send a JSON object.")
    (body,) = row.values()
    text, _ = _read_text(body, content_type, "Send a JSON object.")
    return _as_object(text, "The request")


def _as_object(text: str | bytearray, name: str) -> dict[str, Any]:
    try:
        return msgspec.json.decode(text, type=dict[str, Any])
    except (ValueError, msgspec.DecodeError, RecursionError) as error:
        raise BadInput(f"{name} must be a JSON object: {error}.") from error


def _read_text(body: bytearray, content_type: str | None, advice: str) -> tuple[str, str]:
    """The body and its media type."""
    media_type, options = parse_options_header(content_type or "")
    text = _decode(body, options.get("charset") or "utf-8")
    if not text:
        raise BadInput(f"The request is empty. {advice}")
    return text, media_type


def _decode(body: bytearray, charset: str) -> str:
    """The text, less what an editor adds on saving: a byte-order mark, CRLF, a final newline."""
    try:
        if codecs.lookup(charset).name in _NOT_CHARSETS:
            raise LookupError(charset)
        text = body.decode(charset)
        text.encode()  # UTF-7 can spell half of a surrogate pair, which no tokenizer takes.
    except UnicodeError as error:
        raise BadInput(
            f"The request is not {charset:.40} text ({error}). Send UTF-8, or name the encoding, "
            "as in `Content-Type: text/plain; charset=utf-16`."
        ) from error
    except (LookupError, ValueError) as error:
        raise BadInput(f"Unknown charset {charset!r:.40} in Content-Type. Use utf-8.") from error
    if "\0" in text:
        raise BadInput(
            "The request holds NUL bytes, so it is binary data or UTF-16. Send UTF-8 text, or name "
            "the encoding, as in `Content-Type: text/plain; charset=utf-16le`."
        )
    return text.removeprefix("\ufeff").replace("\r\n", "\n").strip()


def _was_meant_as_json(text: str, media_type: str, says_json: bool) -> bool:
    """Scoring a broken payload as if it were a sentence would hide the caller's mistake."""
    if says_json:
        return bool(_OPENS_AS_JSON.match(text))
    return not media_type.startswith("text/") and bool(_OPENS_AS_PAYLOAD.match(text))


def _unwrap(document: Any, root_parameters: Sequence[str]) -> Payload:
    if not isinstance(document, dict) or "inputs" not in document:
        raise BadInput(f'The JSON is not an object with "inputs". {_SHAPE}')
    for key in document:
        if key not in _KEYS and key not in root_parameters:
            raise BadInput(f"The JSON has the unknown key {key!r:.60}. {_SHAPE}")
    parameters = document.get("parameters")
    if not isinstance(parameters, dict | None):
        raise BadInput(f'"parameters" must be an object. {_SHAPE}')
    beside = {key: document[key] for key in root_parameters if key in document}
    return Payload(document["inputs"], beside | (parameters or {}))
