"""Accepted work is finished whenever a worker goes on purpose, and nothing is left behind."""

import os
import signal

import psutil
import pytest

from tests.support.server import eventually


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def family(server):
    return psutil.Process(server.process.pid).children(recursive=True)


def one_running_and_one_queued(server, gate, later):
    running = later(server.predict, "m", json=gate.hold)
    gate.wait_until_entered()
    queued = later(server.predict, "m", json={"do": "echo", "value": "queued"})
    eventually(lambda: server.describe("m")["jobQueueStatus"]["pendingRequests"])
    return lambda: [running.result().text, queued.result().text] == ["released", "queued"]


@pytest.mark.parametrize("sent", [signal.SIGTERM, signal.SIGINT, signal.SIGHUP])
def test_signal_to_every_process_still_drains(server, puppet, gate, later, sent):
    server.start(puppet())
    grandchild = server.predict("m", json={"do": "spawn"}).json()
    both_answered = one_running_and_one_queued(server, gate, later)
    members = family(server)
    for pid in {server.process.pid, *(member.pid for member in members)} - {grandchild}:
        os.kill(pid, sent)
    eventually(lambda: server.inference.get("/ping").status_code == 503)
    assert "shutting down" in server.predict("m").json()["message"]
    gate.open()
    assert both_answered()
    assert server.process.wait(30) == 0
    eventually(lambda: all(is_gone(member.pid) for member in members))
    assert not list(server.tmp.glob("*/*"))


def test_grace_period_has_an_end_and_its_callers_are_told(server, puppet, gate, later):
    server.configure(shutdown_timeout=0.2).start(puppet())
    call = later(server.predict, "m", json=gate.hold)
    gate.wait_until_entered()
    assert server.stop() == 0
    assert "did not finish within the 0.2 s" in call.result().json()["message"]


@pytest.mark.parametrize(
    "method, query", [("DELETE", ""), ("PUT", "?min_worker=0&synchronous=true")]
)
def test_removing_the_last_worker_finishes_the_queue(server, puppet, gate, later, method, query):
    server.start(puppet())
    (worker,) = server.pids("m")
    both_answered = one_running_and_one_queued(server, gate, later)
    removal = later(server.management.request, method, f"/models/m{query}")
    eventually(lambda: server.management.get("/models/m").text.count("READY") < 2)
    assert server.predict("m").status_code in (404, 503)
    gate.open()
    assert both_answered() and removal.result().ok and is_gone(worker)


def test_scaling_and_swapping_versions_lose_no_request(server, puppet, traffic):
    server.start(puppet(minWorkers=3, batchSize=4, maxBatchDelay=1))
    command = "mserve-archive --model-name m -v 2 --handler store/m/handler.py --export-path store"
    assert server.run(*command.split()).returncode == 0
    with traffic():
        assert server.management.put("/models/m?min_worker=1&synchronous=true").ok
        assert server.register("m.mar").ok
        assert server.management.put("/models/m/2/set-default").ok
        assert server.management.delete("/models/m/1.0").ok


def test_worn_workers_are_replaced_without_a_lost_request(server, puppet, traffic):
    server.start(puppet(maxRequestsPerWorker=20))
    seen = set()
    with traffic():
        eventually(lambda: seen.update(server.pids("m")) or len(seen) > 3)
    assert server.samples("mserve_worker_restarts_total") == [0]


def test_worker_that_leaks_is_replaced(server, puppet):
    server.start(puppet(maxWorkerMemoryMB=150))
    leaker = server.predict("m", json={"do": "leak", "megabytes": 200}).json()
    eventually(lambda: is_gone(leaker))
    assert server.predict("m", json={}).ok


def test_killed_frontend_takes_its_workers_and_the_next_clears_its_files(
    server, puppet, gate, later
):
    server.start(puppet())
    later(server.predict, "m", json=gate.hold)
    gate.wait_until_entered()
    members, (leftover,) = family(server), server.tmp.glob("mserve-*/*")
    server.stop(signal.SIGKILL)
    eventually(lambda: all(is_gone(member.pid) for member in members))
    server.start("m")
    assert not leftover.exists()


def test_registering_and_removing_leaks_nothing(server, puppet):
    server.start(puppet("kept"))
    command = "mserve-archive --model-name m --handler store/kept/handler.py --export-path store"
    server.run(*command.split())
    frontend = psutil.Process(server.process.pid)

    def cycle():
        assert server.register("m.mar", initial_workers=2).ok
        assert server.predict("m", json={"do": "exit"}).status_code == 500
        assert server.management.delete("/models/m").ok

    def holdings():
        return frontend.num_fds(), len(family(server)), len(list(server.tmp.rglob("*")))

    cycle()
    before = holdings()
    for _ in range(5):
        cycle()
    eventually(lambda: all(now <= then for now, then in zip(holdings(), before, strict=True)), 10)
    assert 'model_name="m"' not in server.metrics.get("/metrics").text
