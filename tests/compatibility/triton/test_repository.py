"""Versions, the repository index, loading, unloading and stopping."""

import numpy as np
import pytest
from tritonclient.utils import InferenceServerException

ONE = {"N": np.int32([1])}


def scaled(client, version=""):
    result = client.infer("edition", ONE, model_version=version)
    return result.as_numpy("SCALED").item(), client.header(result)["model_version"]


def ask_for_a_farewell(client, path):
    client.infer(
        "probe", {"TOPIC": np.array(["farewell"], dtype=object)}, parameters={"path": str(path)}
    )
    assert not path.exists()


def test_only_the_highest_numbered_version_serves_by_default(client):
    assert scaled(client) == scaled(client, "10") == (10, "10")
    assert client.json("get_model_metadata", "edition")["versions"] == ["10"]
    fault, message = client.failure("edition", ONE, model_version="2")
    assert fault == "caller" and "edition" in message


@pytest.mark.parametrize(
    "policy, served",
    [
        ("all {}", [1, 2, 10]),
        ("latest { num_versions: 2 }", [2, 10]),
        ("specific { versions: [1, 2] }", [1, 2]),
    ],
    ids=["all", "latest", "specific"],
)
def test_version_policy_picks_the_versions(lab, policy, served):
    repository = lab.repository("edition")
    with (repository / "edition/config.pbtxt").open("a") as config:
        config.write(f"version_policy {{ {policy} }}\n")
    server = lab.serve(repository, ready=[f"edition/versions/{v}" for v in served])
    for client in (server.http, server.grpc):
        assert [v for v in (1, 2, 10) if client.call("is_model_ready", "edition", str(v))] == served
        assert [scaled(client, str(v)) for v in served] == [(v, str(v)) for v in served]
        assert scaled(client)[0] == max(served)


def test_index_load_and_unload(lab, protocol):
    client = getattr(lab.serve(lab.repository("arith", "edition"), models=["arith"]), protocol)
    assert {row["name"] for row in client.index()} == {"arith", "edition"}
    assert client.states("arith") == ["READY"] and "READY" not in client.states("edition")

    client.call("load_model", "edition")
    assert scaled(client) == (10, "10")  # at once: load returns only when the model is ready
    ready = {(row["name"], row["version"]) for row in client.index() if row.get("state") == "READY"}
    assert ready == {("arith", "1"), ("edition", "10")}

    client.call("unload_model", "edition")
    lab.eventually(lambda: client.states("edition") == ["UNAVAILABLE"])
    assert not client.call("is_model_ready", "edition") and client.call("is_model_ready", "arith")
    assert "edition" in client.failure("edition", ONE)[1]

    with pytest.raises(InferenceServerException, match="nobody"):
        client.call("load_model", "nobody")


def test_finalize_runs_once_on_unload_and_on_sigterm(lab):
    server = lab.serve(lab.repository("probe"))
    on_unload, on_stop = lab.folder() / "journal", lab.folder() / "journal"
    ask_for_a_farewell(server.http, on_unload)
    server.http.call("unload_model", "probe")
    lab.eventually(lambda: on_unload.exists() and server.http.states("probe") == ["UNAVAILABLE"])

    server.http.call("load_model", "probe")
    ask_for_a_farewell(server.http, on_stop)
    assert server.stop() == 0
    assert on_unload.read_text() == on_stop.read_text() == "finalized\n"
