"""A request that raises, crashes or hangs fails alone, and its cause is named."""

import os
import signal

import psutil
import pytest

from tests.support.server import eventually, together


def with_seven_mates(server, bad):
    asks = [{"do": "echo", "value": f"mate {n}"} for n in range(7)]
    culprit, *mates = together(lambda ask: server.predict("m", json=ask), [bad, *asks])
    assert [reply.text for reply in mates] == [ask["value"] for ask in asks]
    return culprit


@pytest.fixture
def batched(server, puppet):
    return server.start(puppet(batchSize=8, maxBatchDelay=60_000, responseTimeout=2))


def test_exception_fails_one_request_and_no_worker(batched):
    workers = batched.pids("m")
    reply = with_seven_mates(batched, {"do": "fail"})
    assert reply.status_code == 503
    assert reply.json()["message"] == "Prediction failed: ValueError: this input is bad"
    assert batched.pids("m") == workers
    assert batched.describe("m")["lastFailure"]["location"].endswith(" in fail")
    assert batched.log().count("Traceback") == 1
    assert reply.headers["x-request-id"] in batched.log()


@pytest.mark.parametrize(
    "action, status, summary, evidence",
    [
        ("exit", 500, "exited with status 70", "my last words"),
        ("segfault", 500, "killed by SIGSEGV", " in segfault"),
        ("sigkill", 507, "killed by SIGKILL", "out-of-memory"),
    ],
)
def test_crash_fails_one_request(batched, action, status, summary, evidence):
    reply = with_seven_mates(batched, {"do": action})
    assert reply.status_code == status
    assert summary in reply.json()["message"]
    assert evidence in str(batched.describe("m")["lastFailure"])
    assert batched.samples("mserve_worker_restarts_total") == [3]


def test_hang_fails_one_request_and_shows_its_stack(batched, gate):
    reply = with_seven_mates(batched, gate.hold)
    assert "responseTimeout of 2 s" in reply.json()["message"]
    assert batched.describe("m")["lastFailure"]["location"].endswith(" in wait_for")


def test_out_of_memory_splits_the_batch(batched):
    assert with_seven_mates(batched, {"do": "fail", "kind": "MemoryError"}).status_code == 507


def test_lasting_device_error_replaces_the_worker(batched):
    workers = batched.pids("m")
    message = "CUDA error: device-side assert triggered"
    reply = with_seven_mates(batched, {"do": "fail", "kind": "RuntimeError", "message": message})
    assert message in reply.json()["message"]
    assert eventually(lambda: batched.pids("m")) != workers


def test_sys_exit_in_a_handler_ends_only_its_request(batched):
    workers = batched.pids("m")
    assert with_seven_mates(batched, {"do": "fail", "kind": "SystemExit"}).status_code == 503
    assert batched.pids("m") == workers


def test_unusable_result_fails_only_its_own_request(batched):
    reply = with_seven_mates(
        batched, {"do": "header", "name": "X-A", "value": "a\r\nSet-Cookie: b"}
    )
    assert reply.status_code == 500
    assert "line break" in reply.json()["message"]
    assert "Set-Cookie" not in reply.headers


def test_handler_that_reads_only_the_first_row_still_answers_everyone(server, tmp_path):
    handler = tmp_path / "first.py"
    handler.write_text("def handle(data, context):\n    return data and [data[0]['body']]\n")
    server.start(server.model("m", handler, batchSize=4, maxBatchDelay=60_000))
    assert together(lambda text: server.predict("m", data=text).text, "abcd") == list("abcd")
    assert "returned 1 results for 4 requests" in server.log()


def test_killed_workers_lose_no_request(server, puppet, traffic):
    server.start(puppet(minWorkers=2, batchSize=4, maxBatchDelay=1))
    with traffic(clients=8) as replies:
        for _ in range(4):
            victim, so_far = server.pids("m")[0], len(replies)
            os.kill(victim, signal.SIGKILL)
            eventually(lambda v=victim: len(set(server.pids("m")) - {v}) == 2)
            eventually(lambda n=so_far: len(replies) > n + 20)


def test_killed_template_loses_no_request(server, puppet, traffic):
    server.start(puppet())
    (worker,) = server.pids("m")
    with traffic():
        psutil.Process(worker).parent().kill()
        eventually(lambda: set(server.pids("m")) - {worker})


def test_handler_with_side_effects_can_forbid_replays(server, puppet, gate, later):
    server.start(puppet(replayRequests=False))
    call = later(server.predict, "m", json=gate.hold)
    gate.wait_until_entered()
    os.kill(server.pids("m")[0], signal.SIGKILL)
    assert call.result().json()["message"].startswith("Worker died.")


def test_device_error_that_the_handler_wraps_still_replaces_the_worker(server, puppet):
    workers = server.start(puppet()).pids("m")
    assert server.predict("m", json={"do": "wrap_device_error"}).status_code == 500
    assert server.predict("m", json={}).json()["pid"] not in workers


def test_child_that_a_handler_forks_cannot_answer_for_it(server, puppet):
    workers = server.start(puppet()).pids("m")
    assert server.predict("m", json={"do": "fork"}).text == "parent"
    assert server.pids("m") == workers
