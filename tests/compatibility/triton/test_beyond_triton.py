"""Promises of mserve that are NOT proven on real Triton, and are skipped there.

The Triton build that proves the other files has no ONNX backend, and the rest is mserve's own
promise: a broken model is named and spares its neighbours, and the working folder does not matter.
"""

import json
import os

import numpy as np
import pytest

pytestmark = pytest.mark.skipif(
    os.environ.get("SERVER") == "triton", reason="not provable on this Triton build"
)

ROWS, NEGATED = np.float32([[1, 2], [3, -4]]), [[-1, -2], [-3, 4]]
ONNX_CONFIG = """
    platform: "onnxruntime_onnx"
    max_batch_size: 4
    default_model_filename: "graph.onnx"
    input [ { name: "features" data_type: TYPE_FP32 dims: [ 2 ] } ]
    output [ { name: "scores" data_type: TYPE_FP32 dims: [ 2 ] } ]
"""
PYTHON_CONFIG = """
    backend: "python"
    input [ { name: "X" data_type: TYPE_FP32 dims: [ -1, 2 ] } ]
    output [ { name: "scores" data_type: TYPE_FP32 dims: [ -1, 2 ] } ]
"""
# Like many real models it never checks has_error(), and the cause must still reach its caller.
CALLER = """
    import json

    import triton_python_backend_utils as pb_utils

    class TritonPythonModel:
        def execute(self, requests):
            return [self.answer(request) for request in requests]

        def answer(self, request):
            name = json.loads(request.parameters())["send_as"]
            tensor = pb_utils.Tensor(name, request.inputs()[0].as_numpy())
            call = pb_utils.InferenceRequest(
                model_name="negate", requested_output_names=["scores"], inputs=[tensor]
            )
            scores = pb_utils.get_output_tensor_by_name(call.exec(), "scores")
            return pb_utils.InferenceResponse([scores])
"""


def negating_graph():
    from onnx import TensorProto, helper

    features, scores = (
        helper.make_tensor_value_info(n, TensorProto.FLOAT, ["rows", 2])
        for n in ("features", "scores")
    )
    graph = helper.make_graph(
        [helper.make_node("Neg", ["features"], ["scores"])], "negate", [features], [scores]
    )
    return helper.make_model(
        graph, ir_version=8, opset_imports=[helper.make_opsetid("", 13)]
    ).SerializeToString()


def serve_onnx_and_its_caller(lab):
    return lab.serve(
        lab.repository(
            files={
                "negate/config.pbtxt": ONNX_CONFIG,
                "negate/1/graph.onnx": negating_graph(),
                "caller/config.pbtxt": PYTHON_CONFIG,
                "caller/1/model.py": CALLER,
            }
        )
    )


def assert_serves_the_graph(server):
    for client in (server.http, server.grpc):
        assert client.infer("negate", {"features": ROWS}).as_numpy("scores").tolist() == NEGATED
    about = server.get("/v2/models/negate").json()
    assert about["platform"] == "onnxruntime_onnx"
    assert [(t["name"], t["datatype"], t["shape"]) for t in about["inputs"]] == [
        ("features", "FP32", [-1, 2])
    ]


def test_onnx_model_with_a_config(lab):
    files = {"negate/config.pbtxt": ONNX_CONFIG, "negate/1/graph.onnx": negating_graph()}
    assert_serves_the_graph(lab.serve(lab.repository(files=files)))


def test_onnx_model_without_a_config(lab):
    assert_serves_the_graph(
        lab.serve(lab.repository(files={"negate/1/model.onnx": negating_graph()}))
    )


def test_python_model_calls_an_onnx_model(lab):
    result = serve_onnx_and_its_caller(lab).http.infer(
        "caller", {"X": ROWS}, parameters={"send_as": "features"}
    )
    assert result.as_numpy("scores").tolist() == NEGATED


def test_bls_call_with_a_wrong_input_names_it_and_the_expected_one(lab):
    client = serve_onnx_and_its_caller(lab).http
    _, message = client.failure("caller", {"X": ROWS}, parameters={"send_as": "token_ids"})
    assert "token_ids" in message and "features" in message
    assert client.call("is_server_ready")
    result = client.infer("caller", {"X": ROWS}, parameters={"send_as": "features"})
    assert result.as_numpy("scores").tolist() == NEGATED


def test_broken_models_are_explained_and_spare_the_good_ones(lab):
    repository = lab.repository(
        "edition",
        files={
            "absent/config.pbtxt": PYTHON_CONFIG,
            "absent/1/notes.txt": "the model's file belongs here",
            "broken/config.pbtxt": PYTHON_CONFIG,
            "broken/1/model.py": "import no_such_library\n",
        },
    )
    client = lab.serve(repository, ready=["edition"]).http
    assert client.infer("edition", {"N": np.int32([1])}).as_numpy("SCALED").item() == 10

    def reasons(model):
        return " ".join(row.get("reason", "") for row in client.index() if row["name"] == model)

    lab.eventually(
        lambda: "model.py" in reasons("absent") and "no_such_library" in reasons("broken")
    )
    assert "READY" not in client.states("absent") + client.states("broken")


def test_relative_repository_path_from_another_working_folder(lab):
    repository, home = lab.repository("probe"), lab.folder()
    server = lab.serve(os.path.relpath(repository, home), home=home)

    def report(topic):
        return json.loads(
            server.http.infer("probe", {"TOPIC": np.array([topic], dtype=object)}).as_numpy(
                "REPORT"
            )[0]
        )

    assert report("imports") == ["from a sibling module", "from a sibling package"]
    assert report("args")["notes"] == "kept beside the config\n"
