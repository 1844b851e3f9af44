import json

import pytest

from tests.grpc_api.client import MANAGEMENT, PUPPET, Client, asking
from tests.support.server import eventually


@pytest.fixture(scope="module")
def server(new_shared_server):
    server = new_shared_server()
    for name in ("puppet", "spare"):
        server.model(name, PUPPET)
    for version in ("1", "2"):
        folder = server.store / server.model(f"v{version}", PUPPET) / "MAR-INF"
        folder.mkdir()
        model = {"modelName": "twice", "modelVersion": version, "handler": "handler.py"}
        (folder / "MANIFEST.json").write_text(json.dumps({"model": model}))
    (server.store / server.model("broken", PUPPET) / "handler.py").write_text(
        "import nowhere_found"
    )
    return server.start("puppet")


@pytest.fixture(scope="module")
def client(server):
    return Client(server, MANAGEMENT)


def test_a_model_is_registered_scaled_and_unregistered(server, client):
    fields = {"url": "spare", "model_name": "m", "initial_workers": 1, "synchronous": True}
    reply = client.call("RegisterModel", batch_size=3, max_batch_delay=7, **fields)
    assert reply.msg == 'Model "m" Version: 1.0 registered with 1 initial workers'
    assert Client(server).call("Predictions", **asking("m", data="hi")).prediction == b"hi"
    assert client.failure("RegisterModel", **fields)[0] == "ABORTED"

    reply = client.call("ScaleWorker", model_name="m", min_worker=2, synchronous=True)
    assert reply.msg == "Workers scaled to 2 for model: m"
    [about] = json.loads(client.call("DescribeModel", model_name="m").msg)
    assert (about["batchSize"], about["maxBatchDelay"], len(about["workers"])) == (3, 7, 2)
    assert about.keys() == server.describe("m").keys()

    assert client.call("ScaleWorker", model_name="m").msg == "Processing worker updates..."
    eventually(lambda: len(server.pids("m")) == 1)
    assert client.call("UnregisterModel", model_name="m").msg == 'Model "m" unregistered'
    assert server.management.get("/models/m").status_code == 404


def test_versions_and_pages(server, client):
    assert "0 initial workers" in client.call("RegisterModel", url="v1").msg
    reply = client.call("RegisterModel", url="v2", initial_workers=1)
    assert reply.msg == "Processing worker updates..."
    client.call("SetDefault", model_name="twice", model_version="2")
    assert server.describe("twice")["modelVersion"] == "2"
    assert client.failure("UnregisterModel", model_name="twice")[0] == "PERMISSION_DENIED"
    both = json.loads(client.call("DescribeModel", model_name="twice", model_version="all").msg)
    assert [about["modelVersion"] for about in both] == ["1", "2"]

    assert json.loads(client.call("ListModels").msg) == server.management.get("/models").json()
    page = json.loads(client.call("ListModels", limit=1, next_page_token=1).msg)
    assert [model["modelName"] for model in page["models"]] == ["twice"]


def test_a_handler_can_describe_itself(client):
    [about] = json.loads(client.call("DescribeModel", model_name="puppet", customized=True).msg)
    assert about["customizedMetadata"] == {"author": "puppet"}


@pytest.mark.parametrize(
    ("method", "fields", "code", "words"),
    [
        ("RegisterModel", {}, "INVALID_ARGUMENT", "url is required"),
        ("RegisterModel", {"url": "absent.mar"}, "NOT_FOUND", "absent.mar"),
        ("RegisterModel", {"url": "../store/spare"}, "NOT_FOUND", "Relative path"),
        ("RegisterModel", {"url": "spare", "batch_size": -2}, "INVALID_ARGUMENT", "-2"),
        (
            "RegisterModel",
            {"url": "broken", "initial_workers": 1, "synchronous": True},
            "INTERNAL",
            "nowhere_found",
        ),
        ("DescribeModel", {"model_name": "nobody"}, "NOT_FOUND", "nobody"),
        ("SetDefault", {"model_name": "puppet"}, "INVALID_ARGUMENT", "model_version is required"),
        ("UnregisterModel", {}, "INVALID_ARGUMENT", "model_name is required"),
        (
            "ScaleWorker",
            {"model_name": "puppet", "min_worker": 2, "max_worker": 1},
            "INVALID_ARGUMENT",
            "max_worker cannot be less",
        ),
    ],
)
def test_a_refusal_names_its_cause(client, method, fields, code, words):
    found, details = client.failure(method, **fields)
    assert found == code
    assert words in details


def test_management_is_not_on_the_inference_port(server):
    client = Client(server, MANAGEMENT, api="grpc_inference")
    assert client.failure("ListModels")[0] == "UNIMPLEMENTED"
