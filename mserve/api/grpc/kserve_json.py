"""Lets a TorchServe handler answer ModelInfer. It sees KServe v2 JSON, and returns the same."""

import base64
import json
from collections.abc import Iterator
from typing import Any

from mserve.api.grpc import elements
from mserve.api.grpc.call import Call
from mserve.api.grpc.predictions import body_of
from mserve.errors import BadRequest, ServeError
from mserve.models.answer import Answer
from mserve.models.model import Model
from mserve.wire import Request
from mserve_handlers.triton.messages import InferRequest, InferResponse, Tensor


async def infer(
    call: Call, model: Model, request: InferRequest, asked_version: str | None
) -> InferResponse:
    inputs = list(map(_write_input, request.inputs))
    document: dict[str, Any] = {"id": request.id, "model_name": model.name, "inputs": inputs}
    if request.parameters:
        document["parameters"] = request.parameters
    sent = Request(call.id, json.dumps(document).encode(), "application/json", call.headers())
    with Answer(model, sent, asked_version=asked_version) as answer:
        body = body_of(await answer.whole())
    try:
        outputs = list(map(_read_output, json.loads(body)["outputs"]))
    except (ValueError, TypeError, KeyError, RecursionError) as error:
        problem = f"{error} is missing" if isinstance(error, KeyError) else error
        raise ServeError(
            f'The reply of model "{model.name}" is not KServe v2 JSON: {problem}. '
            "Set service_envelope=kservev2, or call InferenceAPIsService.Predictions."
        ) from error
    wanted = {output.name for output in request.outputs}
    if absent := wanted - {output.name for output in outputs}:
        raise BadRequest(
            f'Model "{model.name}" gave no output named {min(absent)!r:.200}. '
            f"It gave {', '.join(output.name for output in outputs) or 'none'}."
        )
    return InferResponse([output for output in outputs if output.name in wanted or not wanted])


def _write_input(tensor: Tensor) -> dict[str, Any]:
    try:
        data = elements.unpack(tensor)
    except ValueError as error:
        raise BadRequest(f"The input {tensor.name!r:.200} cannot be read: {error}.") from error
    if tensor.datatype == "BYTES":
        data = [base64.b64encode(each).decode() for each in data]
    return {"name": tensor.name, "shape": tensor.shape, "datatype": tensor.datatype, "data": data}


def _read_output(output: Any) -> Tensor:
    data, datatype = list(_flat(output["data"])), output["datatype"]
    if datatype == "BYTES":
        data = [(each if isinstance(each, str) else json.dumps(each)).encode() for each in data]
    return elements.pack(str(output["name"]), datatype, tuple(map(int, output["shape"])), data)


def _flat(data: Any) -> Iterator[Any]:
    for each in data if isinstance(data, list) else [data]:
        if isinstance(each, list):
            yield from _flat(each)
        else:
            yield each
