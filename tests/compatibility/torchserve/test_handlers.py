"""Entry points, BaseHandler and the context object."""

import json
import warnings

import pytest
import torch

WEIGHT, BIAS = torch.tensor([[1.0, 2.0], [3.0, 4.0]]), torch.tensor([0.5, -0.5])


@pytest.fixture(scope="module")
def weights(lab):
    folder = lab.folder()
    torch.save({"linear.weight": WEIGHT, "linear.bias": BIAS}, folder / "state.pth")
    linear = torch.nn.Linear(2, 2)
    linear.load_state_dict({"weight": WEIGHT, "bias": BIAS})
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.jit.trace(linear, torch.ones(1, 2)).save(str(folder / "traced.pt"))
    return folder


@pytest.fixture
def scripted(lab, server, weights):
    server.register(
        lab.archive("scripted", "scorer.py", "--serialized-file", weights / "traced.pt")
    )


def test_function_is_called_once_without_data_to_load(server):
    server.predict("probe")
    assert server.predict("probe").json()["calls_without_data"] == 1


def test_function_named_after_a_colon(lab, server):
    server.register(lab.archive("shout", "version:shout"))
    assert server.predict("shout", data=b"quiet").text == "QUIET"


def test_class_is_initialized_once_and_keeps_its_state(server):
    first, second = (server.predict("replies", json={"do": "state"}).json() for _ in range(2))
    assert (second["initialized"], second["served"]) == (1, first["served"] + 1)


def test_base_handler_loads_state_dict_model_file_and_labels(lab, server, weights):
    server.register(
        lab.archive(
            "eager",
            "scorer.py",
            "--model-file",
            "net.py",
            "--serialized-file",
            weights / "state.pth",
            "--extra-files",
            "index_to_name.json",
            files={"index_to_name.json": json.dumps({"0": ["n01", "cat"], "1": "dog"})},
        )
    )
    assert server.predict("eager", json=[1, 1]).json() == {"cat": 3.5, "dog": 6.5}


def test_base_handler_loads_torchscript_and_is_timed(lab, server, scripted):
    assert server.predict("scripted", json=[2, 1]).json() == [4.5, 9.5]
    lab.eventually(lambda: server.samples("HandlerTime", ModelName="scripted", Level="Model"), 15)


def test_explanations_reach_get_insights(server, scripted):
    reply = server.inference.post("/explanations/scripted", json=[2, 1])
    assert reply.json() == {"gradient": [1.0, 2.0], "input": [2, 1]}
    assert server.predict("scripted", json=[2, 1]).json() == [4.5, 9.5]


def test_customized_describe_reaches_describe_handle(server, scripted):
    described = server.describe("scripted", params={"customized": "true"})
    assert described["modelName"] == "scripted"
    assert described["customizedMetadata"] == {
        "owner": "risk",
        "device": "cpu",
        "initialized": True,
    }


def test_context_describes_the_model(server):
    seen = server.predict("probe").json()
    assert seen["model_name"] == "probe"
    assert seen["manifest"]["model"]["modelVersion"] == "2.5"
    assert seen["properties"]["batch_size"] == 1
    assert seen["properties"]["gpu_id"] is None
    assert {"server_name", "server_version"} <= set(seen["properties"])
    assert seen["yaml"] == {
        "minWorkers": 1,
        "maxWorkers": 1,
        "handler": {"threshold": 0.25, "tags": ["a", "b"]},
    }


def test_worker_runs_in_the_model_dir_with_the_servers_environment(server):
    seen = server.predict("probe").json()
    assert (seen["in_model_dir"], seen["region"]) == (True, "north")


def test_request_id_in_the_handler_is_the_one_in_the_reply(server):
    first, second = server.predict("probe"), server.predict("probe")
    assert first.json()["request_id"] == first.headers["x-request-id"]
    assert first.json()["request_ids"] == [first.headers["x-request-id"]]
    assert first.headers["x-request-id"] != second.headers["x-request-id"]


def test_headers_are_found_under_the_spelling_the_client_used(server):
    seen = server.predict("probe", headers={"X-Tenant": "acme"}, json={}).json()
    assert seen["tenant"] == seen["headers"]["X-Tenant"] == "acme"
    assert seen["headers"]["Content-Type"] == "application/json"
    assert server.predict("probe").json()["tenant"] is None
