"""Between a tensor's little-endian bytes and a list of its elements, without NumPy."""

import math
import struct
from collections.abc import Sequence
from typing import Any

from mserve_handlers.triton.messages import Tensor, pack_strings, unpack_strings

_FORMATS = {
    "BOOL": "?",
    "INT8": "b",
    "INT16": "h",
    "INT32": "i",
    "INT64": "q",
    "UINT8": "B",
    "UINT16": "H",
    "UINT32": "I",
    "UINT64": "Q",
    "FP16": "e",
    "FP32": "f",
    "FP64": "d",
}


def pack(name: str, datatype: str, shape: tuple[int, ...], elements: Sequence[Any]) -> Tensor:
    """Raises ValueError."""
    _check_count(len(elements), shape)
    try:
        if datatype == "BYTES":
            data = pack_strings(elements)
        else:
            data = struct.pack(f"<{len(elements)}{_format(datatype)}", *elements)
    except (struct.error, OverflowError) as error:
        raise ValueError(f"an element does not fit {datatype} ({error})") from error
    return Tensor(name, datatype, shape, memoryview(data))


def unpack(tensor: Tensor) -> list[Any]:
    """Raises ValueError."""
    if tensor.datatype == "BYTES":
        elements = unpack_strings(tensor.data)
    else:
        letter = _format(tensor.datatype)
        count, rest = divmod(len(tensor.data), struct.calcsize(f"<{letter}"))
        if rest:
            raise ValueError(f"{len(tensor.data):,} bytes are no whole number of {tensor.datatype}")
        elements = list(struct.unpack(f"<{count}{letter}", tensor.data))
    _check_count(len(elements), tensor.shape)
    return elements


def _format(datatype: str) -> str:
    if datatype not in _FORMATS:
        raise ValueError(f"{datatype!r:.40} is none of BYTES, {', '.join(_FORMATS)}")
    return _FORMATS[datatype]


def _check_count(count: int, shape: tuple[int, ...]) -> None:
    # Multiplying a million sizes would take minutes.
    if len(shape) > 64 or min(shape, default=0) < 0 or count != math.prod(shape):
        raise ValueError(f"{count:,} elements do not make the shape {list(shape)!r:.200}")
