"""The `kservev2` envelope: the JSON form of the Open Inference Protocol."""

import base64
from typing import Any

from mserve_handlers.context import Context
from mserve_handlers.envelopes.batch import Envelope
from mserve_handlers.envelopes.formats import list_under
from mserve_handlers.errors import PredictionException
from mserve_handlers.rows import json_payload

# By NumPy's letter for a kind of number. The width in bits follows.
_DATATYPES = {"i": "INT", "u": "UINT", "f": "FP"}


class KServeV2(Envelope):
    def __init__(self, row: Any) -> None:
        body = json_payload(row)
        self.items = [_read_input(tensor) for tensor in list_under("inputs", body)]
        # Several inputs may be the arguments of one model call, which a handler reads by position.
        self.shares_calls = len(self.items) == 1
        self._names = [tensor["name"] for tensor in self.items]
        self._id = str(body.get("id") or "")

    def reply(self, results: list[Any], context: Context, index: int) -> Any:
        model = (context.manifest or {}).get("model", {})
        names = self._names + [f"output-{n}" for n in range(len(self._names), len(results))]
        return {
            "id": self._id if self._id.strip() else context.get_request_id(index),
            "model_name": model.get("modelName", context.model_name),
            "model_version": model.get("modelVersion", "1.0"),
            "outputs": list(map(_write_output, names, results)),
        }


def _read_input(tensor: Any) -> dict[str, Any]:
    if not isinstance(tensor, dict) or not tensor.keys() >= {"name", "datatype", "data"}:
        raise PredictionException(
            'Each input must be an object with "name", "datatype", "shape" and "data".', 400
        )
    read = _read_text if tensor["datatype"] == "BYTES" else _read_numbers
    try:
        return {**tensor, "data": read(tensor)}
    except (TypeError, ValueError) as error:
        raise PredictionException(f"Input {tensor['name']!r:.80}: {error}.", 400) from error


def _read_text(tensor: dict[str, Any]) -> Any:
    data = tensor["data"]
    if not isinstance(data, list) or len(data) != 1:
        raise ValueError("BYTES data must be a list of one element; send one input for each")
    return data[0]


def _read_numbers(tensor: dict[str, Any]) -> Any:
    import numpy as np

    if not isinstance(tensor.get("shape"), list):
        raise ValueError('"shape" must be a list of sizes')
    array = np.array(tensor["data"])
    if array.dtype.kind not in "biuf":
        raise ValueError("data must hold only numbers, unless its datatype is BYTES")
    array = array.reshape(tensor["shape"])
    if array.size == 0:
        # A shape such as [1000000000, 0] fits no data at all, yet would become that many lists.
        return []
    return array.tolist()


def _write_output(name: str, result: Any) -> dict[str, Any]:
    import numpy as np

    if isinstance(result, bytes | bytearray):
        result = base64.b64encode(result).decode()
    elif hasattr(result, "detach"):
        result = result.detach().cpu()
    try:
        array = np.asarray(result).ravel()
    except (TypeError, ValueError) as error:
        raise PredictionException(f"The result for {name!r} is not a tensor: {error}") from error
    kind = array.dtype.kind
    if kind in _DATATYPES:
        datatype = f"{_DATATYPES[kind]}{array.itemsize * 8}"
    else:
        datatype = "BOOL" if kind == "b" else "BYTES"
    return {"name": name, "datatype": datatype, "data": array.tolist(), "shape": [array.size]}
