"""GPU placement, on described inventories and a mock driver, and parallel workers on the CPU."""

from pathlib import Path

import psutil
import pytest

from mserve.supervision.placement import Device, place
from tests.support.server import eventually

GB = 1 << 30


@pytest.mark.parametrize(
    "devices, count, needs_gb, chosen",
    [
        ([Device(0, 70 * GB, workers=1), Device(1, 20 * GB)], 1, 10, [1]),
        ([Device(0, 70 * GB, workers=1), Device(1, 20 * GB)], 1, 40, [0]),
        ([Device(0, 10 * GB, workers=1), Device(1, 70 * GB, workers=1)], 1, 2, [1]),
        ([Device(0, 70 * GB, 1, own_workers=1), Device(1, 20 * GB, workers=3)], 1, 2, [1]),
        ([Device(0, 5 * GB), Device(1, 9 * GB, workers=2)], 1, 40, [1]),
        ([Device(0, 80 * GB), Device(1, 1 * GB), Device(2, 80 * GB)], 2, 40, [0, 2]),
        ([], 1, 1, []),
    ],
)
def test_placement_weighs_fit_then_load_then_free_memory(devices, count, needs_gb, chosen):
    assert place(devices, count, needs_gb * GB) == chosen


@pytest.fixture
def gpus(server):
    def gpus(free_gb, **variables):
        driver = str(Path(__file__).parent / "mock_driver")
        server.env.pop("CUDA_VISIBLE_DEVICES", None)
        server.env |= {"PYTHONPATH": driver, "MOCK_GPUS": free_gb, **variables}
        return server

    return gpus


def devices(server, model):
    return sorted(worker["device"] for worker in server.describe(model)["workers"])


def test_only_visible_gpus_are_used_and_measured(gpus, puppet):
    server = gpus("80 " * 8, CUDA_VISIBLE_DEVICES="5").start(puppet(minWorkers=2))
    assert devices(server, "m") == ["cuda:0", "cuda:0"]
    assert server.samples("GPUUtilization") == server.samples("GPUUtilization", DeviceId=0) == [5]
    assert "only GPUs 0 to 0 are usable" in server.register(puppet("far", deviceIds=[3])).text


def test_models_spread_over_gpus_unless_pinned(gpus, puppet):
    server = gpus("80 80 80 80").configure(number_of_gpu=3)
    everywhere = puppet("everywhere", maxWorkers=None)
    server.start(everywhere, puppet("pinned", deviceIds=[1]), puppet("plain", deviceType="cpu"))
    assert devices(server, "everywhere") == ["cuda:0", "cuda:1", "cuda:2"]
    assert (devices(server, "pinned"), devices(server, "plain")) == (["cuda:1"], ["cpu"])
    assert len(server.samples("mserve_worker_memory_bytes", device="cuda:1")) == 2


def test_large_model_goes_where_it_fits(gpus, puppet):
    with (gpus("10 60").store / puppet("large", minWorkers=1) / "weights").open("wb") as sparse:
        sparse.truncate(40 * GB)
    server = gpus("10 60").start(puppet("a", minWorkers=1), puppet("b", minWorkers=1))
    assert server.register("large").ok
    assert sorted(devices(server, "a") + devices(server, "b")) == ["cuda:0", "cuda:1"]
    assert devices(server, "large") == ["cuda:1"]


def test_custom_parallel_worker_sees_only_its_own_gpus(gpus, puppet):
    server = gpus("80 " * 8, CUDA_VISIBLE_DEVICES="4,6,7")
    server.start(puppet(parallelType="custom", parallelLevel=2, deviceIds=[1, 2]))
    ask = {"do": "environment", "name": "CUDA_VISIBLE_DEVICES"}
    assert server.predict("m", json=ask).json() == {"value": "6,7"}
    assert devices(server, "m") == ["cuda:1,cuda:2"]


def test_failing_gpu_probe_costs_one_warning_and_no_other_metric(gpus, puppet):
    server = gpus("80", MOCK_GPUS_BROKEN="1").start(puppet())
    assert server.predict("m", json={}).ok
    for _ in range(3):
        assert server.samples("MemoryUsed") and not server.samples("GPUUtilization")
    assert server.describe("m")["workers"][0]["gpu"]
    assert server.log().count("undefined symbol") == 1


PARALLEL = {"parallelType": "tp", "torchrun": {"nproc-per-node": 2}, "replayRequests": False}


def test_ranks_answer_together_and_are_replaced_together(server, handlers):
    server.start(server.model("m", handlers / "all_reduce.py", **PARALLEL))
    assert server.predict("m", data="abcd").json() == 4 * (1 + 2)
    team = psutil.Process(server.pids("m")[0]).children(recursive=True)
    assert server.predict("m", data="crash").status_code == 500
    assert server.predict("m", data="ab").json() == 2 * (1 + 2)
    team += psutil.Process(server.pids("m")[0]).children(recursive=True)
    server.close()
    assert len(team) == 6
    eventually(lambda: all(not p.is_running() or p.status() == "zombie" for p in team))


def test_rank_that_cannot_load_is_named(server, handlers):
    server.start().model("m", handlers / "all_reduce.py", **PARALLEL, failingRank=1)
    assert "this rank has no shard (rank 1)" in server.register("m").text
