"""Converts between tensors as they travel and NumPy arrays."""

import functools
import json
import math
import re
from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np

from mserve_handlers.errors import PredictionException
from mserve_handlers.triton.messages import Tensor, pack_strings, unpack_strings

Array = np.ndarray[Any, Any]

# In the order of Triton's numbers for them, which start at 1.
DTYPES: dict[str, np.dtype[Any]] = {
    "BOOL": np.dtype(np.bool_),
    **{f"UINT{bits}": np.dtype(f"uint{bits}") for bits in (8, 16, 32, 64)},
    **{f"INT{bits}": np.dtype(f"int{bits}") for bits in (8, 16, 32, 64)},
    **{f"FP{bits}": np.dtype(f"float{bits}") for bits in (16, 32, 64)},
    "BYTES": np.dtype(np.object_),
}
_DATATYPES = {dtype: datatype for datatype, dtype in DTYPES.items()}
_JSON_ELEMENTS = {"b": bool, "u": int, "i": int, "f": float, "O": str}
_OPENING = re.compile(rb"[\[\s]{0,256}")
_MAX_NESTING = 32


def datatype_of_array(array: Array) -> str | None:
    return _DATATYPES.get(array.dtype) or ("BYTES" if array.dtype.kind in "SUT" else None)


def to_array(tensor: Tensor) -> Array:
    """An array of its own, aligned and writable. Raises a 400 if the data is not as declared."""
    dtype = DTYPES[tensor.datatype]
    try:
        if tensor.is_json:
            array = _from_json(tensor.data, dtype)
        elif tensor.datatype == "BYTES":
            array = unpack_bytes(tensor.data)
        else:
            return np.ndarray(tensor.shape, dtype, bytearray(tensor.data))
        if array.size != (count := math.prod(tensor.shape)):
            raise ValueError(f"it has {array.size} elements, and not {count}")
        return array.reshape(tensor.shape)
    except (ValueError, ArithmeticError, RecursionError) as error:
        wanted = f"{tensor.datatype} {list(tensor.shape)}"
        raise PredictionException(
            f"The data of {tensor.name!r} is not {wanted}: {error}.", 400
        ) from error


def to_tensor(name: str, array: Array, as_json: bool = False) -> Tensor:
    datatype = datatype_of_array(array)
    if datatype is None:
        raise PredictionException(f"The tensor {name!r} is {array.dtype}, which cannot be sent.")
    if as_json:
        data = _to_json(name, array, datatype)
    else:
        data = pack_bytes(array) if datatype == "BYTES" else array.tobytes()
    return Tensor(name, datatype, array.shape, memoryview(data), as_json)


def pack_bytes(array: Array) -> bytes:
    return pack_strings(map(as_bytes, array.ravel().tolist()))


def unpack_bytes(data: bytes | memoryview) -> Array:
    return np.array(unpack_strings(data), dtype=object)


def as_bytes(element: object) -> bytes:
    return bytes(element) if isinstance(element, bytes | bytearray) else str(element).encode()


def top_classes(array: Array, count: int, labels: Sequence[str], *, is_batched: bool) -> Array:
    """Triton's classification: "value:index:label" for the highest values of each row."""
    if array.dtype.kind not in "fiu":
        raise PredictionException("Only an output of numbers can be classified.", 400)
    rows = array.reshape(len(array) if is_batched else 1, -1)
    highest = np.argsort(-rows.astype(np.float64), axis=1, kind="stable")[:, :count]
    style = "f" if array.dtype.kind == "f" else "d"
    classes = [
        [
            ":".join([format(row[at], style), str(at), *filter(None, labels[at : at + 1])])
            for at in top
        ]
        for row, top in zip(rows, highest, strict=True)
    ]
    return np.array(classes if is_batched else classes[0], dtype=object)


def _from_json(text: memoryview, dtype: np.dtype[Any]) -> Array:
    opening = _OPENING.match(text)
    depth = min(max(1, opening[0].count(b"[") if opening else 1), _MAX_NESTING)
    wanted = _nested(_JSON_ELEMENTS[dtype.kind], depth)
    try:
        values = msgspec.json.decode(text, type=wanted)
    except msgspec.ValidationError:
        raise
    except msgspec.DecodeError:  # NaN and Infinity, which Triton and its clients allow.
        values = msgspec.convert(json.loads(bytes(text)), wanted)
    with np.errstate(over="raise"):
        array = np.array(values, dtype=dtype)
    if dtype.kind != "O":
        return array
    if array.ndim != depth:
        raise ValueError("its rows differ in length")
    return np.array([each.encode() for each in array.ravel().tolist()], dtype=object)


@functools.cache
def _nested(element: Any, depth: int) -> Any:
    return list[_nested(element, depth - 1)] if depth else element  # type: ignore[misc]


def _to_json(name: str, array: Array, datatype: str) -> bytes:
    values = array.ravel().tolist()
    if datatype == "BYTES":
        try:
            values = [as_bytes(each).decode() for each in values]
        except UnicodeError:
            raise PredictionException(
                f"The output {name!r} is not UTF-8 text, so JSON cannot hold it. "
                'Ask for it with "parameters": {"binary_data": true}.',
                400,
            ) from None
    elif array.dtype.kind == "f" and not np.isfinite(array).all():
        return json.dumps(values).encode()  # msgspec would write null.
    return msgspec.json.encode(values)
