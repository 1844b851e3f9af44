"""What a model.py sees, and what becomes of what it returns."""

import json
import time

import numpy as np


def topic(name):
    return {"TOPIC": np.array([name], dtype=object)}


def report(client, name):
    return json.loads(client.infer("probe", topic(name)).as_numpy("REPORT")[0])


def test_initialize_gets_strings_and_the_completed_config(server):
    seen = report(server.http, "args")
    args = seen["args"]
    assert all(isinstance(value, str) for value in args.values())
    assert (args["model_name"], args["model_version"]) == ("probe", "3")
    assert (args["model_instance_kind"], args["model_instance_device_id"]) == ("CPU", "0")
    assert args["model_instance_name"].startswith("probe")
    assert seen["notes"] == "kept beside the config\n"  # model_repository is the model's own folder
    config = json.loads(args["model_config"])
    assert (config["name"], config["max_batch_size"]) == ("probe", 0)
    assert config["parameters"] == {"threshold": {"string_value": "0.25"}}
    assert (config["input"][0]["dims"], config["input"][0]["optional"]) == ([1], False)
    assert config["instance_group"][0]["count"] == 1


def test_request_id_and_parameters_reach_the_model(client):
    parameters = {"tone": "dry", "tries": 3, "loud": True}
    result = client.infer(
        "probe", topic("request"), outputs=["REPORT"], request_id="r-42", parameters=parameters
    )
    seen = json.loads(result.as_numpy("REPORT")[0])
    assert seen == {"id": "r-42", "parameters": parameters, "outputs": ["REPORT"]}
    assert seen["parameters"]["loud"] is True
    assert client.header(result)["id"] == "r-42"
    assert report(client, "request") == {"id": "", "parameters": {}, "outputs": ["REPORT"]}


def test_pb_utils_helpers(server):
    assert report(server.http, "helpers") == {
        "text": ["object", "bytes"],
        "tensor": ["T", [2, 3], True],
        "dlpack": [[0, 1, 2], [3, 4, 5]],
        "errors": [True, "no luck", False],
        "found": ["T", [1], "TYPE_STRING"],
        "absent": [None, None, None],
        "types": ["bool", "int64", "float16", "object"],
        "decoupled": False,
        "folder": ["probe", "3"],
    }


def test_modules_and_packages_beside_the_model_import(server):
    assert report(server.http, "imports") == ["from a sibling module", "from a sibling package"]


def test_exception_in_execute_reaches_the_caller_and_the_model_lives_on(client):
    fault, message = client.failure("probe", topic("raise"))
    assert fault == "server" and "the probe tripped" in message
    assert report(client, "request")["id"] == ""


def test_dynamic_batching_groups_requests_and_replies_reach_their_callers(client, lab):
    results = lab.together(lambda n: client.infer("batcher", {"N": np.int32([[n]])}), range(1, 7))
    assert [(r.as_numpy("SQUARE").item(), r.as_numpy("MATES").item()) for r in results] == [
        (n * n, 3) for n in range(1, 7)
    ]


def test_batch_is_counted_in_rows_and_a_part_batch_waits_for_the_delay(server):
    def timed(rows):
        started = time.monotonic()
        result = server.http.infer("batcher", {"N": np.int32(rows)})
        return result.as_numpy("SQUARE").tolist(), time.monotonic() - started

    squares, seconds = timed([[1], [2], [3]])
    assert squares == [[1], [4], [9]] and seconds < 1.8
    squares, seconds = timed([[5]])
    assert squares == [[25]] and seconds > 1.8


def test_triton_error_fails_only_its_own_request(client, lab):
    def ask(n):
        return (client.infer if n > 0 else client.failure)("batcher", {"N": np.int32([[n]])})

    negative, fine, zero = lab.together(ask, [-4, 7, 0])
    assert (fine.as_numpy("SQUARE").item(), fine.as_numpy("MATES").item()) == (49, 3)
    assert negative[0] == "caller" and "-4 is negative" in negative[1]
    assert zero[0] == "server" and "zero upsets me" in zero[1]


def test_auto_complete_config_stands_in_for_the_config_file(server):
    config = server.get("/v2/models/selfmade/config").json()
    assert config["max_batch_size"] == 5 and "dynamic_batching" in config
    assert [(t["name"], t["dims"]) for t in config["input"] + config["output"]] == [
        ("ROWS", [-1]),
        ("SUMS", [1]),
    ]
    result = server.http.infer("selfmade", {"ROWS": np.int64([[1, 2, 3], [4, 5, 6]])})
    assert result.as_numpy("SUMS").tolist() == [[6], [15]]


def test_decoupled_responses_arrive_while_the_model_is_still_running(server, lab):
    gate = lab.folder() / "gate"
    text = {"TEXT": np.array(["one two three"], dtype=object)}
    with server.stream() as stream:
        stream.send(
            "speller",
            text,
            request_id="s-1",
            parameters={"gate": str(gate)},
            enable_empty_final_response=True,
        )
        try:
            results = [stream.receive()]
        finally:
            gate.touch()
        results += [stream.receive() for _ in range(3)]
    assert [r.as_numpy("WORD")[0] for r in results[:3]] == [b"one", b"two", b"three"]
    assert results[3].as_numpy("WORD") is None
    assert [stream.is_final(r) for r in results] == [False, False, False, True]
    assert {r.get_response().id for r in results} == {"s-1"}


def test_decoupled_model_refuses_a_plain_call(client):
    assert (
        "decoupled" in client.failure("speller", {"TEXT": np.array(["one two"], dtype=object)})[1]
    )
