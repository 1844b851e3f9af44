"""How each server wants a body wrapped, and where in its reply the answer is."""

import json
import re
import struct
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

Request = tuple[bytes, dict[str, str]]


@dataclass(frozen=True)
class Protocol:
    path: str
    encode: Callable[[bytes], Request]
    decode: Callable[[bytes], bytes]


def plain(path: str) -> Protocol:
    return Protocol(path, lambda body: (body, {"Content-Type": "application/octet-stream"}), bytes)


def top_label(reply: bytes) -> bytes:
    found = re.search(rb'"label": ?"(\w+)"', reply)
    return found[1] if found else reply


def json_text(path: str) -> Protocol:
    def encode(body: bytes) -> Request:
        return json.dumps({"text": body.decode()}).encode(), {"Content-Type": "application/json"}

    return Protocol(path, encode, lambda reply: reply.strip(b'"'))


def binary_text(model: str) -> Protocol:
    return Protocol(
        f"/v2/models/{model}/infer",
        lambda body: _binary(struct.pack("<I", len(body)) + body, "BYTES", [1, 1]),
        lambda reply: json.loads(reply)["outputs"][0]["data"][0].encode(),
    )


def binary_floats(model: str) -> Protocol:
    def encode(body: bytes) -> Request:
        return _binary(body, "FP32", [len(body) // 4], parameters={"binary_data_output": True})

    def decode(reply: bytes) -> bytes:
        _, end = json.JSONDecoder().raw_decode(reply.decode("latin-1"))
        return reply[end:]

    return Protocol(f"/v2/models/{model}/infer", encode, decode)


def grpc_floats(model: str) -> Protocol:
    def encode(body: bytes) -> Request:
        spec = {"name": "IN", "datatype": "FP32", "shape": [len(body) // 4]}
        message = _message("inference.ModelInferRequest")(
            model_name=model, inputs=[spec], raw_input_contents=[body]
        )
        return message.SerializeToString(), {}

    reply = _message("inference.ModelInferResponse")
    return Protocol(
        "/inference.GRPCInferenceService/ModelInfer",
        encode,
        lambda data: reply.FromString(data).raw_output_contents[0],
    )


def grpc_predictions(model: str) -> Protocol:
    package = "org.pytorch.serve.grpc.inference"
    request = _message(f"{package}.PredictionsRequest")
    reply = _message(f"{package}.PredictionResponse")
    return Protocol(
        f"/{package}.InferenceAPIsService/Predictions",
        lambda body: (request(model_name=model, input={"body": body}).SerializeToString(), {}),
        lambda data: reply.FromString(data).prediction,
    )


def _binary(tensor: bytes, datatype: str, shape: list[int], **fields: object) -> Request:
    size = {"binary_data_size": len(tensor)}
    spec = {"name": "IN", "shape": shape, "datatype": datatype, "parameters": size}
    head = json.dumps({"inputs": [spec], **fields}).encode()
    return head + tensor, {"Inference-Header-Content-Length": str(len(head))}


def _message(name: str) -> Any:
    from mserve.api.grpc.schema import message_class

    return message_class(name)
