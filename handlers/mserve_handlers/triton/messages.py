"""Tensor requests and responses, as they travel in the body of a request and of its replies.

The frontend imports this too. It never looks inside a tensor's data, and so needs no NumPy.
"""

import struct
from collections.abc import Iterable, Sequence
from typing import Any

import msgspec

from mserve_handlers.errors import PredictionException

CONTENT_TYPE = "application/vnd.mserve.tensors"

# Bytes for each element. Those of BYTES vary: a 4-byte length, and then that many.
ITEM_BYTES = {
    "BOOL": 1,
    "UINT8": 1,
    "UINT16": 2,
    "UINT32": 4,
    "UINT64": 8,
    "INT8": 1,
    "INT16": 2,
    "INT32": 4,
    "INT64": 8,
    "FP16": 2,
    "FP32": 4,
    "FP64": 8,
    "BYTES": 0,
}
_LENGTH = struct.Struct("<I")


class Tensor(msgspec.Struct, array_like=True, gc=False):
    name: str
    datatype: str
    shape: tuple[int, ...]
    data: memoryview  # Little-endian elements in row order or, if `is_json`, a JSON array's text.
    is_json: bool = False


class Output(msgspec.Struct, array_like=True, gc=False):
    """An output that the caller asks for."""

    name: str
    as_json: bool = False
    classes: int = 0  # In place of the values, this many of the highest, with their labels.


class InferRequest(msgspec.Struct, array_like=True, gc=False):
    inputs: Sequence[Tensor]
    outputs: Sequence[Output] = ()  # None named means all.
    id: str = ""
    parameters: dict[str, Any] | None = None
    as_json: bool = False  # The form of the outputs when none is named.
    streams: bool = False  # Whether the caller can take any number of responses.
    is_step: bool = False  # Whether the caller is an ensemble.


class InferResponse(msgspec.Struct, array_like=True, gc=False):
    outputs: Sequence[Tensor] = ()
    parameters: dict[str, Any] | None = None
    # Only in a stream, which may go on after it. Any other failure is the reply's own.
    error: str | None = None
    status: int = 200


encode = msgspec.msgpack.Encoder().encode
# The data of a decoded tensor is a view of the body, and not a copy.
decode_request = msgspec.msgpack.Decoder(InferRequest).decode
decode_response = msgspec.msgpack.Decoder(InferResponse).decode


def pack_strings(elements: Iterable[bytes]) -> bytes:
    return b"".join(part for each in elements for part in (_LENGTH.pack(len(each)), each))


def unpack_strings(data: bytes | memoryview) -> list[bytes]:
    """Raises ValueError."""
    strings, end = [], 0
    while (start := end + _LENGTH.size) <= len(data):
        end = start + _LENGTH.unpack_from(data, end)[0]
        strings.append(bytes(data[start:end]))
    if end != len(data):
        raise ValueError("an element is cut off. Each is a 4-byte length, and then its bytes")
    return strings


def response_from(model: str, body: bytes) -> InferResponse:
    """The reply to a call, which may have reached a model that knows nothing of tensors."""
    try:
        return decode_response(body) if body else InferResponse()
    except msgspec.DecodeError:
        raise PredictionException(
            f'Model "{model}" has a TorchServe handler, and gives no tensors.'
        ) from None
