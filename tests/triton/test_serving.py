"""Triton models among the server's other features: scaling, sleep, canaries and compression."""

import gzip
import json
import zlib

import numpy as np
import pytest
import tritonclient.grpc
from onnx import TensorProto, helper

from tests.support.server import eventually, together

ROW = [[1.0, -2.0]]


def save_graph(made, path, nodes, inputs, output, initializers=()):
    def described(name, shape):
        return helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)

    given = [described(*each) for each in inputs.items()]
    graph = helper.make_graph(nodes, "graph", given, [described("Y", output)], initializers)
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 13)])
    made.write(path, model.SerializeToString())


@pytest.fixture(scope="module")
def models(shared_repository):
    made = shared_repository
    made.onnx("sleeper/1/model.onnx")
    made.write("sleeper/model-config.yaml", "sleepAfter: 0.1")
    made.ensemble("dream", ("sleeper", {"X": "IN"}, {"Y": "OUT"}))
    made.write("both/config.pbtxt", "version_policy { all {} }" + made.tensors(dims="-1, 2"))
    made.onnx("both/1/model.onnx", "Neg")
    made.onnx("both/2/model.onnx", "Relu")
    made.python("tricks", "tricks.py", made.tensors())

    # Like a detector, it gives any number of rows for those that it takes.
    unique = [helper.make_node("Unique", ["X"], ["Y"], axis=0)]
    save_graph(made, "detector/1/model.onnx", unique, {"X": ("batch", 2)}, ("found", 2))
    made.onnx("square/1/model.onnx", shape=("n", "n"))

    add = [helper.make_node("Add", ["X", "B"], ["Y"])]
    zero = helper.make_tensor("B", TensorProto.FLOAT, (1, 2), (0, 0))
    shapes = dict.fromkeys("XB", ("batch", 2))
    save_graph(made, "biased/1/model.onnx", add, shapes, ("batch", 2), [zero])
    bias = 'input { name: "B" data_type: TYPE_FP32 dims: 2 optional: true }'
    made.write("biased/config.pbtxt", f"max_batch_size: 1 {made.tensors(dims=2)} {bias}")
    made.write("biased/model-config.yaml", "{batchSize: 4, maxBatchDelay: 200}")
    made.server.start("all")
    return made


def test_worker_count_is_fixed(models):
    for name in ("tricks", "both", "dream"):
        description = models.server.describe(name)
        assert (description["minWorkers"], description["maxWorkers"]) == (1, 1)


def test_sleeping_model_is_ready_and_an_ensemble_wakes_it(models):
    eventually(lambda: not models.server.pids("sleeper"))
    for path in ("health", "models/sleeper", "models/dream"):
        assert models.server.inference.get(f"/v2/{path}/ready").status_code == 200
    assert {row["state"] for row in models.index().values()} == {"READY"}
    assert models.infer("dream", IN=ROW) == {"OUT": [[-1, 2]]}


def test_canary_keeps_its_share_for_a_client_that_reads_metadata_first(models):
    server = models.server
    assert server.management.put("/models/both/1/traffic", params={"share": 50}).ok
    client = tritonclient.grpc.InferenceServerClient(server.addresses["grpc_inference"])
    versions = []
    for _ in range(100):
        assert server.inference.get("/v2/models/both").ok
        client.get_model_config("both")
        client.get_model_metadata("both")
        versions.append(models.post("both", X=ROW).json()["model_version"])
    client.close()
    assert versions.count("1") == 50


@pytest.mark.parametrize(
    "encoding, compress", [("gzip", gzip.compress), ("deflate", zlib.compress)]
)
def test_compressed_binary_body_is_read(models, encoding, compress):
    given = {"name": "X", "datatype": "FP32", "shape": [2], "parameters": {"binary_data_size": 8}}
    head = json.dumps({"inputs": [given]}).encode()
    reply = models.server.inference.post(
        "/v2/models/tricks/infer",
        data=compress(head + np.float32([3, 4]).tobytes()),
        headers={"Content-Encoding": encoding, "Inference-Header-Content-Length": str(len(head))},
    )
    assert reply.json()["outputs"][0]["data"] == [3, 4]


@pytest.mark.parametrize("name", ["detector", "square"])
def test_requests_are_not_joined_unless_the_graph_keeps_their_rows_apart(models, name):
    assert models.server.inference.get(f"/v2/models/{name}/config").json()["max_batch_size"] == 0


def test_batch_size_set_by_hand_drops_no_optional_input(models):
    def add(bias):
        return models.infer("biased", X=ROW, **({"B": [[bias] * 2]} if bias else {}))["Y"]

    biases = [0.0, 1.0, 2.0, 3.0] * 2
    assert together(add, biases) == [[[1 + bias, bias - 2]] for bias in biases]


def test_output_that_is_asked_for_twice_is_given_once(models):
    reply = models.post("tricks", {"outputs": [{"name": "Y"}] * 2}, X=[1.0])
    assert len(reply.json()["outputs"]) == 1


@pytest.mark.parametrize(
    "trick, cause",
    [("let_go", "let go of"), ("flag_alone", "final flag"), ("unsendable_later", "cannot be sent")],
)
def test_response_that_cannot_be_given_is_an_error_and_not_a_hang(models, trick, cause):
    status, message = models.refusal("tricks", {"parameters": {"trick": trick}}, X=[1.0])
    assert status == 500 and cause in message
