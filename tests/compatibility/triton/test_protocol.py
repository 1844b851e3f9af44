"""The Open Inference Protocol: health, metadata, tensors and refusals."""

import json
import struct

import numpy as np
import pytest

PAIR = {"LEFT": np.float32([[1, 2], [3, 4]]), "RIGHT": np.float32([[10, 20], [30, 40]])}
TOTAL, PRODUCT = [[11, 22], [33, 44]], [[10, 40], [90, 160]]


def described(tensors):
    return {t["name"]: (t["datatype"], [int(n) for n in t["shape"]]) for t in tensors}


def test_health_and_server_metadata(client):
    assert client.call("is_server_live") and client.call("is_server_ready")
    assert client.call("is_model_ready", "arith") and client.call("is_model_ready", "arith", "1")
    assert not client.call("is_model_ready", "arith", "7")
    assert not client.call("is_model_ready", "nobody")
    about = client.json("get_server_metadata")
    assert about["name"] and about["version"]
    assert {"binary_tensor_data", "model_configuration", "model_repository"} <= set(
        about["extensions"]
    )


def test_model_metadata_shows_the_batch_dimension(client):
    about = client.json("get_model_metadata", "arith")
    assert (about["name"], about["versions"], about["platform"]) == ("arith", ["1"], "python")
    assert described(about["inputs"]) == {"LEFT": ("FP32", [-1, 2]), "RIGHT": ("FP32", [-1, 2])}
    assert described(about["outputs"]) == {"TOTAL": ("FP32", [-1, 2]), "PRODUCT": ("FP32", [-1, 2])}
    assert described(client.json("get_model_metadata", "probe")["inputs"]) == {
        "TOPIC": ("BYTES", [1])
    }


def test_model_config_leaves_the_batch_dimension_out(client):
    config = client.json("get_model_config", "batcher")
    config = config["config"] if client.protocol == "grpc" else config
    assert (config["name"], config["backend"], config["max_batch_size"]) == ("batcher", "python", 3)
    assert [(t["name"], t["data_type"], [int(n) for n in t["dims"]]) for t in config["input"]] == [
        ("N", "TYPE_INT32", [1])
    ]
    assert int(config["dynamic_batching"]["max_queue_delay_microseconds"]) == 2_000_000


def test_all_outputs_come_back_unless_some_are_requested(client):
    result = client.infer("arith", PAIR)
    assert (result.as_numpy("TOTAL").tolist(), result.as_numpy("PRODUCT").tolist()) == (
        TOTAL,
        PRODUCT,
    )
    assert (client.header(result)["model_name"], client.header(result)["model_version"]) == (
        "arith",
        "1",
    )
    result = client.infer("arith", PAIR, outputs=["PRODUCT"])
    assert described(client.header(result)["outputs"]) == {"PRODUCT": ("FP32", [2, 2])}
    assert result.as_numpy("PRODUCT").tolist() == PRODUCT


def test_every_datatype_survives_the_round_trip(client):
    sent = {
        "BOOL": np.array([[True, False], [False, False]]),
        "BYTES": np.array([[b"", b"\x00\xff\x00"], ["naïve".encode(), b"x" * 300]], dtype=object),
    }
    for bits in (8, 16, 32, 64):
        for kind in (f"int{bits}", f"uint{bits}"):
            sent[kind.upper()] = np.array(
                [[np.iinfo(kind).min, 1], [2, np.iinfo(kind).max]], dtype=kind
            )
    for bits in (16, 32, 64):
        sent[f"FP{bits}"] = np.array(
            [[0.1, -np.inf], [2, np.finfo(f"float{bits}").max]], dtype=f"float{bits}"
        )
    result = client.infer("mirror", {f"IN_{name}": array for name, array in sent.items()})
    for name, array in sent.items():
        got = result.as_numpy(f"OUT_{name}")
        assert (got.dtype, got.tolist()) == (array.dtype, array[::-1].tolist()), name


def test_json_tensors_may_be_flat_or_nested_and_come_back_flat(server):
    inputs = [
        {"name": "IN_FP32", "datatype": "FP32", "shape": [2, 2], "data": [1, 2.5, 3, 4]},
        {
            "name": "IN_INT64",
            "datatype": "INT64",
            "shape": [2, 2],
            "data": [[1, 2], [3, 2**53 + 1]],
        },
        {"name": "IN_BOOL", "datatype": "BOOL", "shape": [2, 1], "data": [True, False]},
        {"name": "IN_BYTES", "datatype": "BYTES", "shape": [2, 1], "data": ["tea", "thé"]},
    ]
    outputs = [{"name": tensor["name"].replace("IN_", "OUT_")} for tensor in inputs]
    # No Content-Type is sent: tritonclient sends none either.
    reply = server.post(
        "/v2/models/mirror/infer",
        data=json.dumps({"id": "j-1", "inputs": inputs, "outputs": outputs}),
    )
    assert (reply.status_code, reply.json()["id"]) == (200, "j-1")
    assert {t["name"]: (t["datatype"], t["shape"], t["data"]) for t in reply.json()["outputs"]} == {
        "OUT_FP32": ("FP32", [2, 2], [3, 4, 1, 2.5]),
        "OUT_INT64": ("INT64", [2, 2], [3, 2**53 + 1, 1, 2]),
        "OUT_BOOL": ("BOOL", [2, 1], [False, True]),
        "OUT_BYTES": ("BYTES", [2, 1], ["thé", "tea"]),
    }


def test_binary_and_json_tensors_mix_in_one_exchange(server):
    head = json.dumps(
        {
            "inputs": [
                {"name": "LEFT", "datatype": "FP32", "shape": [1, 2], "data": [1, 2]},
                {
                    "name": "RIGHT",
                    "datatype": "FP32",
                    "shape": [1, 2],
                    "parameters": {"binary_data_size": 8},
                },
            ],
            "outputs": [
                {"name": "TOTAL"},
                {"name": "PRODUCT", "parameters": {"binary_data": True}},
            ],
        }
    ).encode()
    reply = server.post(
        "/v2/models/arith/versions/1/infer",
        data=head + struct.pack("<2f", 10, 20),
        headers={"Inference-Header-Content-Length": str(len(head))},
    )
    assert reply.status_code == 200, reply.text
    split = int(reply.headers["Inference-Header-Content-Length"])
    outputs = {t["name"]: t for t in json.loads(reply.content[:split])["outputs"]}
    assert outputs["TOTAL"]["data"] == [11, 22]
    assert (
        outputs["PRODUCT"]["parameters"]["binary_data_size"] == 8
        and "data" not in outputs["PRODUCT"]
    )
    assert reply.content[split:] == struct.pack("<2f", 10, 40)


@pytest.mark.parametrize(
    "model, arrays, outputs, named",
    [
        pytest.param(
            "arith", {"LEFT": PAIR["LEFT"], "WRONG": PAIR["RIGHT"]}, None, "WRONG", id="input-name"
        ),
        pytest.param(
            "arith", {**PAIR, "RIGHT": np.ones((2, 3), np.float32)}, None, "RIGHT", id="shape"
        ),
        pytest.param(
            "arith", {**PAIR, "RIGHT": np.ones((2, 2), np.int32)}, None, "RIGHT", id="datatype"
        ),
        pytest.param("arith", {"LEFT": PAIR["LEFT"]}, None, "RIGHT", id="missing-input"),
        pytest.param(
            "arith",
            dict.fromkeys(PAIR, np.ones((5, 2), np.float32)),
            None,
            "arith",
            id="too-many-rows",
        ),
        pytest.param("arith", PAIR, ["QUOTIENT"], "QUOTIENT", id="output-name"),
        pytest.param("nobody", PAIR, None, "nobody", id="model"),
    ],
)
def test_wrong_request_is_refused_by_name(client, model, arrays, outputs, named):
    fault, message = client.failure(model, arrays, outputs=outputs)
    assert fault == "caller" and named in message
    assert client.infer("arith", PAIR).as_numpy("TOTAL").tolist() == TOTAL


def test_malformed_body_gets_an_error_object(server):
    short = {"inputs": [{"name": "N", "datatype": "INT32", "shape": [1], "data": []}]}
    for body in ("{not json", "{}", json.dumps(short)):
        reply = server.post("/v2/models/edition/infer", data=body)
        assert reply.status_code in (400, 500), body  # Triton says 500; 400 is the better answer
        assert isinstance(reply.json()["error"], str) and reply.json()["error"]
