"""Tensors, and the helpers for their types."""

import sys
from typing import Any

import numpy as np

from mserve_handlers.triton.arrays import DTYPES, Array, datatype_of_array, pack_bytes, unpack_bytes
from mserve_handlers.triton.config import config_type_of
from mserve_handlers.triton.pb_utils.errors import TritonModelException
from mserve_handlers.triton.pb_utils.strings import text

TRITON_STRING_TO_NUMPY = {config_type_of(name): dtype.type for name, dtype in DTYPES.items()}

serialize_byte_tensor = pack_bytes
deserialize_bytes_tensor = unpack_bytes

_CPU = (1, 0)  # DLPack's device type and number.
_NUMBERS = {datatype: number for number, datatype in enumerate(DTYPES, 1)}


class Tensor:
    """Always in the CPU's memory."""

    __slots__ = ("_array", "_name")

    def __init__(self, name: str, array: Array) -> None:
        if not isinstance(array, np.ndarray):
            if not isinstance(array, np.generic):
                raise TritonModelException(
                    f"The tensor {name!r} needs a NumPy array, not {type(array).__name__}. "
                    "Use np.array(...), or Tensor.from_dlpack for a torch tensor."
                )
            array = np.asarray(array)
        if datatype_of_array(array) is None:
            raise TritonModelException(f"The tensor {name!r} cannot have the type {array.dtype}.")
        self._name, self._array = text(name), array

    def name(self) -> str:
        return self._name

    def shape(self) -> list[int]:
        return list(self._array.shape)

    def as_numpy(self) -> Array:
        return self._array

    def is_cpu(self) -> bool:
        return True

    def triton_dtype(self) -> int | None:
        return numpy_to_triton_type(self._array.dtype)

    def to_dlpack(self) -> Any:
        return self.__dlpack__()

    def __dlpack__(self, stream: Any = None, **options: Any) -> Any:
        if datatype_of_array(self._array) == "BYTES":
            raise TritonModelException(f"DLPack has no strings. Use as_numpy() on {self._name!r}.")
        return np.require(self._array, requirements=("C", "W")).__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return _CPU

    @staticmethod
    def from_dlpack(name: str, source: Any) -> "Tensor":
        """`source` is a DLPack capsule, or has `__dlpack__`. One on a GPU is copied to the CPU."""
        try:
            array = np.from_dlpack(source if hasattr(source, "__dlpack__") else _Capsule(source))
        except (BufferError, RuntimeError):
            if (torch := sys.modules.get("torch")) is None:
                raise
            tensor = source if isinstance(source, torch.Tensor) else torch.from_dlpack(source)
            array = tensor.numpy(force=True)
        return Tensor(name, array)


class _Capsule:
    """NumPy takes only objects that can make a capsule."""

    def __init__(self, capsule: Any) -> None:
        self._capsule = capsule

    def __dlpack__(self, **_: Any) -> Any:
        return self._capsule


def named(tensors: list[Tensor], name: str) -> Tensor | None:
    for tensor in tensors:
        if tensor._name == name:
            return tensor
    return None


def require_tensors(tensors: Any, what: str) -> list[Tensor]:
    listed = list(tensors)
    for tensor in listed:
        if not isinstance(tensor, Tensor):
            hint = " A tensor that is looked up by a name that is not there is None."
            raise TritonModelException(
                f"{what} must hold Tensor objects, not {type(tensor).__name__}."
                + hint * (tensor is None)
            )
    return listed


def triton_string_to_numpy(triton_type_string: str) -> Any:
    return TRITON_STRING_TO_NUMPY[triton_type_string]


def triton_to_numpy_type(data_type: int) -> Any:
    return next((DTYPES[name].type for name, n in _NUMBERS.items() if n == data_type), None)


def numpy_to_triton_type(data_type: Any) -> int | None:
    return _NUMBERS.get(datatype_of_array(np.empty(0, data_type)) or "")
