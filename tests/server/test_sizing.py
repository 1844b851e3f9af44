"""Autoscaling, sleep, the memory budget, and rollouts."""

from collections import Counter

import psutil
import pytest

from mserve.supervision.machine import spare_memory_bytes, usable_cores
from mserve.supervision.processes import own_bytes
from tests.support.server import eventually, together


def test_backlog_adds_workers_and_quiet_removes_them(server, puppet, gate, later):
    server.start(puppet(minWorkers=1, maxWorkers=4, scaleDownDelay=0.5))
    calls = [later(server.predict, "m", json=gate.hold) for _ in range(8)]
    eventually(lambda: len(server.pids("m")) == 4)
    gate.open()
    assert all(call.result().ok for call in calls)
    eventually(lambda: len(server.describe("m")["workers"]) == 1)
    assert server.log().count("Scaling m") == 3


def test_model_with_no_count_starts_with_one_worker_and_may_grow_to_the_cores(server, puppet):
    described = server.start(puppet(maxWorkers=None)).describe("m")
    assert (len(described["workers"]), described["maxWorkers"]) == (1, usable_cores())


def test_idle_model_sleeps_and_wakes_but_a_stopped_one_stays_stopped(server, puppet):
    server.start(puppet(sleepAfter=0.1))
    for _ in range(2):
        eventually(lambda: server.describe("m")["status"] == "SLEEPING")
        assert server.inference.get("/ping").ok
        assert all(together(lambda _: server.predict("m", json={}).ok, range(4)))
    eventually(lambda: not server.describe("m")["workers"])
    assert server.management.put("/models/m?min_worker=0&synchronous=true").ok
    assert server.predict("m", json={}).status_code == 503
    assert server.describe("m")["status"] == "STOPPED"


def test_budget_puts_the_least_recently_used_to_sleep_and_loses_nothing(server, puppet):
    for name in "abcd":
        with (server.store / puppet(name, atLoad={"do": "leak", "megabytes": 190}) / "w").open(
            "wb"
        ) as weights:
            weights.truncate(140 << 20)
    server.configure(memory_budget="560MiB").start(*"abcd")

    def awake():
        return {name for name in "abcd" if server.describe(name)["status"] == "READY"}

    for name in "abac":
        assert server.predict(name, json={}).ok
    assert awake() == {"a", "c"}
    frontend = psutil.Process(server.process.pid)
    assert own_bytes([frontend, *frontend.children(recursive=True)]) < 560 << 20
    assert all(together(lambda name: server.predict(name, json={}).ok, "abcd" * 4))


def test_spare_memory_follows_the_containers_limit(tmp_path):
    (tmp_path / "memory.max").write_text("1000\n")
    (tmp_path / "memory.stat").write_text("anon 300\nfile 600\n")
    assert spare_memory_bytes(tmp_path) == 600


@pytest.fixture
def two_versions(server, puppet, gate):
    """Version 1.0 serves. Version 2 is registered, and loads once the gate opens."""
    server.start(puppet(), flags=("--disable-token-auth", "--enable-model-api"))
    folder = server.store / puppet("next", atLoad=gate.hold)
    command = ["mserve-archive", "--model-name", "m", "-v", "2", "--export-path", "store"]
    server.run(*command, "--handler", folder / "handler.py", "-c", folder / "model-config.yaml")
    assert server.register("m.mar", synchronous="false").status_code == 202
    gate.wait_until_entered()

    def answers(count):
        pids = Counter(server.predict("m", json={}).json()["pid"] for _ in range(count))
        return [sum(pids[pid] for pid in server.pids(f"m/{version}")) for version in ("1.0", "2")]

    return answers


def test_new_default_takes_traffic_only_once_it_is_warm(server, gate, two_versions):
    assert server.management.put("/models/m/2/set-default").ok
    assert two_versions(5) == [5, 0]
    gate.open()
    eventually(lambda: server.pids("m/2"))
    assert two_versions(5) == [0, 5]


def test_canary_gets_its_share_once_warm_and_keeps_it_over_a_restart(server, gate, two_versions):
    assert server.management.put("/models/m/2/traffic?share=20").ok
    assert server.management.put("/models/m/1.0/traffic?share=20").status_code == 400
    assert two_versions(10) == [10, 0]
    gate.open()
    server.stop()
    server.start(flags=["--disable-token-auth"])
    assert two_versions(100) == [80, 20]
    assert server.samples("mserve_request_seconds_count", model_version="2") == [20]
