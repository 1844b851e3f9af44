"""The Open Inference Protocol's JSON, which may describe binary tensors that travel beside it.

A tensor's own data is passed on as it came, so the cost here does not grow with a Python loop.
"""

import json
from typing import Any

import msgspec

from mserve.errors import BadRequest
from mserve_handlers.triton.messages import InferRequest, InferResponse, Output, Tensor

HEADER_LENGTH = "Inference-Header-Content-Length"


class _Options(msgspec.Struct, gc=False):
    binary_data_size: int | None = None
    binary_data: bool | None = None
    classification: int = 0
    shared_memory_region: str | None = None


class _Input(msgspec.Struct, gc=False):
    name: str
    datatype: str
    shape: tuple[int, ...]
    parameters: _Options | None = None
    data: msgspec.Raw = msgspec.Raw()


class _Output(msgspec.Struct, gc=False):
    name: str
    parameters: _Options | None = None


class _Head(msgspec.Struct, gc=False):
    inputs: list[_Input]
    outputs: list[_Output] | None = None
    id: str | None = None
    parameters: dict[str, str | int | float | bool] | None = None


_NO_OPTIONS = _Options()
_decode_head = msgspec.json.Decoder(_Head).decode
_encode = msgspec.json.Encoder().encode


def read_json(body: bytes | bytearray, start: int) -> InferRequest:
    """The JSON ends at `start`, where any binary tensors begin."""
    view = memoryview(body)
    head = _read_head(view[:start])
    inputs = []
    for entry in head.inputs:
        size = _options(entry).binary_data_size
        if size is None and not len(entry.data):
            raise BadRequest(f"The input {entry.name!r:.200} has no data, and no binary_data_size.")
        if size is None:
            inputs.append(
                Tensor(entry.name, entry.datatype, entry.shape, memoryview(entry.data), True)
            )
            continue
        if not 0 <= size <= len(body) - start:
            raise BadRequest(
                f"The input {entry.name!r:.200} has a binary_data_size of {size}, but "
                f"{len(body) - start} bytes are left after the JSON. Check {HEADER_LENGTH}."
            )
        inputs.append(Tensor(entry.name, entry.datatype, entry.shape, view[start : start + size]))
        start += size
    if start != len(body):
        raise BadRequest(f"The body has {len(body) - start} bytes that belong to no input.")
    is_binary = bool(head.parameters and head.parameters.pop("binary_data_output", False))
    outputs = []
    for wanted in head.outputs or ():
        options = _options(wanted)
        as_json = not (is_binary if options.binary_data is None else options.binary_data)
        outputs.append(Output(wanted.name, as_json, options.classification))
    return InferRequest(inputs, outputs, head.id or "", head.parameters, not is_binary)


def write_json(
    response: InferResponse, request_id: str, name: str, version: str
) -> tuple[bytes, list[memoryview]]:
    """The JSON, and the binary tensors that must follow it."""
    outputs, binary = [], []
    for tensor in response.outputs:
        entry: dict[str, Any] = {
            "name": tensor.name,
            "datatype": tensor.datatype,
            "shape": tensor.shape,
        }
        if tensor.is_json:
            entry["data"] = msgspec.Raw(tensor.data)
        else:
            entry["parameters"] = {"binary_data_size": len(tensor.data)}
            binary.append(tensor.data)
        outputs.append(entry)
    fields: dict[str, Any] = {"model_name": name, "model_version": version, "outputs": outputs}
    if request_id:
        fields["id"] = request_id
    if response.parameters:
        fields["parameters"] = response.parameters
    return _encode(fields), binary


def _options(entry: _Input | _Output) -> _Options:
    options = entry.parameters or _NO_OPTIONS
    if options.shared_memory_region is not None:
        raise BadRequest("mserve does not support shared memory. Send the tensors in the body.")
    return options


def _read_head(text: memoryview) -> _Head:
    try:
        try:
            return _decode_head(text)
        except msgspec.ValidationError:
            raise
        except msgspec.DecodeError:
            return _read_leniently(bytes(text))
    except (ValueError, RecursionError) as error:
        raise BadRequest(
            f"The body is not an inference request: {error!s:.300}. It should be like "
            '{"inputs": [{"name": "X", "datatype": "FP32", "shape": [2], "data": [1, 2]}]}.'
        ) from error


def _read_leniently(text: bytes) -> _Head:
    """For a byte-order mark, and for the NaN and Infinity that Triton's clients write."""
    fields = json.loads(text)
    data = {}
    if isinstance(fields, dict) and isinstance(fields.get("inputs"), list):
        for at, entry in enumerate(fields["inputs"]):
            if isinstance(entry, dict) and "data" in entry:
                data[at] = msgspec.Raw(json.dumps(entry.pop("data")))
    head = _decode_head(json.dumps(fields))
    for at, raw in data.items():
        head.inputs[at].data = raw
    return head
