"""How an error, which carries an HTTP status, is told in gRPC."""

from urllib.parse import quote

from grpc import StatusCode

from mserve.errors import (
    InvalidKey,
    MethodNotAllowed,
    ModelNotFound,
    ServeError,
    Unavailable,
    VersionNotFound,
)
from mserve.models.manager import STOPPING

_BY_STATUS = {
    400: StatusCode.INVALID_ARGUMENT,
    401: StatusCode.UNAUTHENTICATED,
    403: StatusCode.PERMISSION_DENIED,
    404: StatusCode.NOT_FOUND,
    408: StatusCode.DEADLINE_EXCEEDED,
    409: StatusCode.ABORTED,
    413: StatusCode.RESOURCE_EXHAUSTED,
    416: StatusCode.OUT_OF_RANGE,
    429: StatusCode.RESOURCE_EXHAUSTED,
    499: StatusCode.CANCELLED,
    501: StatusCode.UNIMPLEMENTED,
    503: StatusCode.UNAVAILABLE,
    504: StatusCode.DEADLINE_EXCEEDED,
}
# Details travel as a percent-encoded header. Past 8 KiB of headers, clients drop the whole status.
_MAX_ENCODED_BYTES = 6000
_SENT_AS_IS = bytes(range(0x20, 0x7F)).replace(b"%", b"")


def code_of(error: ServeError) -> StatusCode:
    if isinstance(error, InvalidKey | MethodNotAllowed):
        return StatusCode.PERMISSION_DENIED
    other = StatusCode.FAILED_PRECONDITION if 400 <= error.status < 500 else StatusCode.INTERNAL
    return _BY_STATUS.get(error.status, other)


def code_of_prediction(error: ServeError) -> StatusCode:
    """TorchServe's clients know an unknown model and a full queue as INTERNAL."""
    is_refusal = isinstance(error, Unavailable) and not str(error).startswith(STOPPING)
    if is_refusal or isinstance(error, ModelNotFound | VersionNotFound):
        return StatusCode.INTERNAL
    return code_of(error)


def details_of(error: ServeError) -> str:
    whole = text = str(error).encode(errors="backslashreplace").decode()
    text = text[:_MAX_ENCODED_BYTES]
    while len(quote(text, _SENT_AS_IS)) > _MAX_ENCODED_BYTES:
        text = text[: len(text) * 9 // 10]
    return text if text == whole else f"{text}... (cut short)"
