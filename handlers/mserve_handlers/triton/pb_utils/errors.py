"""Triton's errors, and the HTTP statuses that stand for their codes."""

import enum

from mserve_handlers.triton.pb_utils.strings import text


class TritonModelException(Exception):
    pass


class ErrorCode(enum.IntEnum):
    UNKNOWN = 0
    INTERNAL = 1
    NOT_FOUND = 2
    INVALID_ARG = 3
    UNAVAILABLE = 4
    UNSUPPORTED = 5
    ALREADY_EXISTS = 6
    CANCELLED = 7


_STATUSES = {
    ErrorCode.NOT_FOUND: 404,
    ErrorCode.INVALID_ARG: 400,
    ErrorCode.UNAVAILABLE: 503,
    ErrorCode.UNSUPPORTED: 501,
    ErrorCode.ALREADY_EXISTS: 409,
    ErrorCode.CANCELLED: 499,
}
_CODES = {status: code for code, status in _STATUSES.items()} | {504: ErrorCode.UNAVAILABLE}


class TritonError:
    """Fails one request, when it is given to that request's response."""

    UNKNOWN = ErrorCode.UNKNOWN
    INTERNAL = ErrorCode.INTERNAL
    NOT_FOUND = ErrorCode.NOT_FOUND
    INVALID_ARG = ErrorCode.INVALID_ARG
    UNAVAILABLE = ErrorCode.UNAVAILABLE
    UNSUPPORTED = ErrorCode.UNSUPPORTED
    ALREADY_EXISTS = ErrorCode.ALREADY_EXISTS
    CANCELLED = ErrorCode.CANCELLED

    def __init__(self, message: str, code: ErrorCode = ErrorCode.INTERNAL) -> None:
        self._message, self._code = text(message), code

    def __str__(self) -> str:
        return self._message

    def message(self) -> str:
        return self._message

    def code(self) -> ErrorCode:
        return self._code


def status_of(error: TritonError) -> int:
    return _STATUSES.get(error.code(), 500)


def error_for(message: str, status: int) -> TritonError:
    return TritonError(message, _CODES.get(status, ErrorCode.INTERNAL))
