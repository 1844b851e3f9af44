"""Sequences, continuous batching, async handlers, work in steps, and calls between models."""

import contextlib
import hashlib
import random
from pathlib import Path

import pytest
import requests

from tests.support.server import eventually, together

SEQUENCE = "ts_request_sequence_id"


def test_sequences_keep_their_state_across_several_workers(server, handlers):
    config = {"sequenceBatching": True, "minWorkers": 2, "batchSize": 4, "maxBatchDelay": 1}
    server.start(server.model("m", handlers / "running_total.py", **config))

    def add_up(step):
        first = server.predict("m", data=str(step))
        same = {SEQUENCE: first.headers[SEQUENCE]}
        return [
            first.json(),
            *(server.predict("m", data=str(step), headers=same).json() for _ in "ab"),
        ]

    assert together(add_up, [1, 10, 100]) == [[1, 2, 3], [10, 20, 30], [100, 200, 300]]


def test_sequence_hears_that_scaling_to_zero_took_its_state(server, handlers):
    server.start(server.model("m", handlers / "running_total.py", sequenceBatching=True))
    same = {SEQUENCE: server.predict("m", data="5").headers[SEQUENCE]}
    for workers in (0, 1):
        assert server.management.put(f"/models/m?min_worker={workers}&synchronous=true").ok
    assert "Start the sequence again" in server.predict("m", data="1", headers=same).text
    assert server.predict("m", data="1", headers=same).json() == 1


def test_sequence_hears_that_a_new_default_version_lacks_its_state(server, handlers):
    server.start(server.model("m", handlers / "running_total.py", sequenceBatching=True))
    command = "mserve-archive --model-name m -v 2 --handler handler.py -c model-config.yaml"
    server.run(*command.split(), "--no-check", "--export-path", "..", cwd=server.store / "m")
    assert server.register("m.mar").ok
    same = {SEQUENCE: server.predict("m", data="5").headers[SEQUENCE]}
    assert server.management.put("/models/m/2/set-default").ok
    assert "Start the sequence again" in server.predict("m", data="1", headers=same).text
    assert server.predict("m/1.0", data="1", headers=same).json() == 6


def test_newcomer_joins_a_continuous_batch_and_a_leaver_frees_its_place(server, handlers):
    server.start(server.model("m", handlers / "counter.py", continuousBatching=True, batchSize=2))
    with server.predict("m", data="1000000000", stream=True):
        assert server.predict("m", data="2").text == "2/2 1/2 0/2 "
    eventually(lambda: server.predict("m", data="1").text == "1/1 0/1 ")


@pytest.fixture
def meeting(server, handlers):
    config = {"asyncCommunication": True}
    return lambda **more: server.start(server.model("m", handlers / "meeting.py", **config, **more))


def test_async_requests_overlap_each_with_its_own_context(meeting):
    server = meeting()
    names = [f"caller {n}" for n in range(8)]
    ask = {"quorum": len(names)}
    assert (
        together(lambda n: server.predict("m", json=ask, headers={"X-Name": n}).text, names)
        == names
    )


def test_async_request_ends_when_its_client_leaves(meeting):
    server = meeting()
    with contextlib.suppress(requests.Timeout):
        server.predict("m", json={"quorum": 2}, timeout=0.3)
    eventually(lambda: server.predict("m", json={}).json() == 0)


def test_slow_async_request_times_out_without_costing_the_worker(meeting):
    server = meeting(responseTimeout=0.2)
    workers = server.pids("m")
    assert "responseTimeout" in server.predict("m", json={"quorum": 2}).text
    assert server.pids("m") == workers


def test_predictions_pass_between_the_steps_of_long_work(server, puppet, gate, later):
    server.start(puppet())
    long = later(server.inference.post, "/explanations/m", json={"do": "steps", "gate": gate.path})
    gate.wait_until_entered()
    assert server.predict("m", json={}).ok and not long.done()
    gate.open()
    assert long.result().text == "stepped"


def test_steps_are_closed_when_their_client_leaves(server, puppet, gate):
    server.start(puppet())
    with contextlib.suppress(requests.Timeout):
        server.predict("m", json={"do": "steps", "gate": gate.path}, timeout=0.5)
    eventually(Path(f"{gate.path}.closed").exists)


def call(*models, last):
    for model in reversed(models):
        last = {"do": "call", "model": model, "data": last}
    return last


def test_calls_return_results_and_failures_with_their_path(server, puppet):
    server.start(puppet("a"), puppet("b"), puppet("c"))
    echo = {"do": "echo", "value": {"k": [1, "é"]}}
    assert server.predict("a", json=call("b", "c", last=echo)).json() == echo["value"]
    for ask, status, message in [
        (call("b", "c", last={"do": "fail"}), 503, "a -> b -> c: Prediction failed: ValueError"),
        (call("b", "z", last=echo), 404, "a -> b -> z: Model not found: z"),
        (call("b", "a", last=echo), 500, "a -> b -> a: The calls form a cycle"),
        (call("a", last=echo), 500, "a -> a: The calls form a cycle"),
    ]:
        reply = server.predict("a", json=ask)
        assert (reply.status_code, reply.json()["message"][: len(message)]) == (status, message)


def test_two_requests_that_wait_for_each_others_model_do_not_deadlock(server, puppet, gate, later):
    server.start(puppet("a"), puppet("b"))
    calls = []
    for caller, callee in ("ab", "ba"):
        ask = {"do": "call_after", "gate": gate.path, "model": callee, "data": {}}
        calls.append(later(server.predict, caller, json=ask))
        gate.wait_until_entered()
        Path(f"{gate.path}.entered").unlink()
    gate.open()
    assert sorted(call.result().status_code for call in calls) == [200, 500]


def test_calls_share_the_callees_batches(server, puppet):
    server.start(puppet("a"), puppet("b", batchSize=4, maxBatchDelay=60_000))
    assert server.predict("a", json={"do": "call_many", "model": "b", "count": 4}).json() == [4] * 4


def test_call_ends_at_its_callers_deadline(server, puppet, gate):
    server.start(puppet("a", clientTimeoutInMills=300), puppet("b"))
    assert server.predict("a", json=call("b", last=gate.hold)).status_code == 504
    eventually(lambda: server.predict("a", json={}).ok)


def test_stopping_server_still_connects_the_calls_of_accepted_requests(server, puppet, gate, later):
    server.start(puppet("a"), puppet("b"))
    ask = {
        "do": "call_after",
        "gate": gate.path,
        "model": "b",
        "data": {"do": "echo", "value": "b"},
    }
    accepted = later(server.predict, "a", json=ask)
    gate.wait_until_entered()
    server.process.terminate()
    eventually(lambda: not server.inference.get("/ping").ok)
    gate.open()
    assert accepted.result().text == "b"


def test_overlapped_steps_run_side_by_side_and_keep_their_own_state(server, handlers, later):
    server.start(server.model("m", handlers / "three_steps.py", overlapSteps=True))
    first = later(server.predict, "m", data="first")
    eventually(lambda: server.samples("mserve_batch_size_count") == [1])
    for text, reply in (("second", server.predict("m", data="second")), ("first", first.result())):
        assert reply.json() == [text.upper(), text, reply.headers["x-request-id"]]


def test_overlap_refuses_a_handler_without_steps(server, puppet):
    assert "overlapSteps needs" in server.start().register(puppet(overlapSteps=True)).text


def test_failing_on_what_curl_calls_a_form_says_so(server):
    (server.store / "size.py").write_text(
        "def handle(data, context):\n    return data and [len(data[0]['body'])]"
    )
    form = {"Content-Type": "application/x-www-form-urlencoded"}
    server.start("size.py")
    assert "`curl -d`" in server.predict("size", data="hello", headers=form).json()["message"]
    assert "`curl -d`" not in server.predict("size", data="data=1", headers=form).json()["message"]
    assert server.predict("size", data="hello").json() == 5


@pytest.mark.parametrize("config", [{}, {"batchSize": 8}, {"asyncCommunication": True}])
def test_large_bodies_reach_their_own_callers_through_a_crash(server, config):
    (server.home / "digest.py").write_text(
        "import hashlib, os\n"
        "def handle(data, context):\n"
        "    if data and any(row['body'].startswith(b'crash') for row in data):\n"
        "        os._exit(1)\n"
        "    return data and [hashlib.md5(row['body']).hexdigest() for row in data]\n"
    )
    server.start(server.model("digest", server.home / "digest.py", **config))
    dice = random.Random(0)
    bodies = [dice.randbytes(dice.choice([10, 70_000, 1_000_000, 3_000_000])) for _ in range(48)]
    bodies[20] = b"crash" * 50_000
    replies = together(lambda body: server.predict("digest", data=body), bodies)
    assert not replies.pop(20).ok
    del bodies[20]
    assert [reply.text for reply in replies] == [hashlib.md5(body).hexdigest() for body in bodies]
