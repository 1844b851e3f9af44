"""Triton models together with handlers, the dashboard, rollouts and the memory budget."""

from tests.support.server import together
from tests.triton.conftest import MODELS

ROW = [[1.0, -2.0]]


def test_a_handler_and_the_dashboard_reach_a_tensor_model_with_json(repository):
    repository.onnx("scorer/1/model.onnx", "Neg")
    server = repository.server
    server.start("all", f"front={MODELS / 'json_caller.py'}")
    assert "/v2/models/scorer/infer" in server.console()
    x = {"name": "X", "datatype": "FP32", "shape": [1, 2], "data": ROW}
    for api, path in (
        (server.inference, "/predictions/front"),
        (server.inference, "/predictions/scorer"),
        (server.management, "/dashboard/predictions/scorer/1"),
    ):
        body = {"inputs": [x], "parameters": {"binary_data_output": True}}
        assert api.post(path, json=body).json()["outputs"][0]["data"] == [-1, 2]
        misnamed = api.post(path, json={"inputs": [x | {"name": "Z"}]})
        assert misnamed.status_code == 400 and "no input named 'Z'" in misnamed.text
        assert "send its JSON" in api.post(path, data="words").text
    explained = server.management.post("/dashboard/explanations/scorer/1", json={"inputs": [x]})
    assert "has no explanations" in explained.text


def test_reload_during_a_rollout_does_not_promote_the_canary(repository):
    tensors = repository.tensors(dims="-1, 2")
    repository.write("m/config.pbtxt", "version_policy { all {} }" + tensors)
    repository.onnx("m/9/model.onnx", "Neg")
    repository.onnx("m/10/model.onnx", "Relu")
    server = repository.server.start("m")
    assert server.management.put("/models/m/9/set-default").ok
    assert server.management.put("/models/m/10/traffic?share=10").ok
    assert repository.control("m", "load").ok
    versions = [repository.post("m", X=ROW).json()["model_version"] for _ in range(100)]
    assert versions.count("10") == 10


def test_callers_and_their_steps_take_turns_under_a_budget_that_fits_none(repository):
    for name in ("first", "second"):
        repository.python(name, "tricks.py", repository.tensors(dims="-1, 2"))
    repository.ensemble(
        "whole", ("first", {"X": "IN"}, {"Y": "MID"}), ("second", {"X": "MID"}, {"Y": "OUT"})
    )
    # Waiting for a caller to leave, while it waits for a step to wake, would outlast this.
    repository.write("whole/model-config.yaml", "responseTimeout: 9")
    repository.server.configure(memory_budget="1MiB").start("all")
    assert repository.infer("whole", IN=ROW) == {"OUT": ROW}
    asked = [("whole", {"IN": ROW}), ("second", {"X": ROW}), ("first", {"X": ROW})]
    assert all(together(lambda each: repository.post(each[0], **each[1]).ok, asked))


def test_loading_an_ensemble_brings_back_the_steps_of_its_steps(repository):
    repository.python("echo", "tricks.py", repository.tensors(dims="-1, 2"))
    repository.ensemble("inner", ("echo", {"X": "IN"}, {"Y": "OUT"}))
    repository.ensemble("outer", ("inner", {"IN": "IN"}, {"OUT": "OUT"}))
    repository.server.start("outer")
    assert repository.control("echo", "unload").ok
    assert repository.control("outer", "load").json() == {}
    assert repository.infer("outer", IN=ROW) == {"OUT": ROW}
