"""Saved state."""

import shutil
import signal

from tests.support.server import eventually

SAVING = ("--disable-token-auth", "--enable-model-api")


def names(server):
    return [model["modelName"] for model in server.management.get("/models").json()["models"]]


def test_models_versions_and_scale_survive_a_kill(server, puppet):
    server.start(puppet(), flags=SAVING)
    command = "mserve-archive --model-name m -v 2 --handler store/m/handler.py --export-path store"
    server.run(*command.split())
    assert server.register("m.mar", batch_size=3, max_batch_delay=0).ok
    assert server.register("m", model_name="parked", initial_workers=0).ok
    assert server.management.put("/models/m/1.0?min_worker=2").ok
    assert server.management.put("/models/m/2/set-default").ok
    server.stop(signal.SIGKILL)

    server.start(flags=SAVING)
    default = server.describe("m")
    assert (default["modelVersion"], default["batchSize"]) == ("2", 3)
    assert len(server.pids("m/1.0")) == 2
    assert server.describe("parked")["status"] == "STOPPED"


def test_named_models_beat_saved_ones(server, puppet):
    server.start(puppet("old"), flags=SAVING).stop()
    shutil.rmtree(server.store / "old")
    assert names(server.start(puppet("new"), flags=SAVING)) == ["new"]


def test_deleted_model_is_dropped_with_a_warning_and_guards_come_back(server, puppet):
    server.start(puppet("kept"), puppet("deleted"), flags=SAVING).stop()
    shutil.rmtree(server.store / "deleted")
    (server.home / "config.properties").unlink()
    server.start(flags=())
    assert "deleted is dropped from the saved state" in server.console()
    assert server.inference.get("/ping").ok
    assert server.predict("kept").json()["type"] == "InvalidKeyException"


def test_damaged_version_is_reported_and_comes_back_once_mended(server, puppet):
    command = "mserve-archive --model-name m -v 2 --handler store/m/handler.py --export-path store"
    puppet()
    server.run(*command.split(), "--no-check")
    server.start("m.mar", "m", flags=SAVING).stop()
    archive = server.store / "m.mar"
    whole = archive.read_bytes()
    archive.write_bytes(whole[:100])

    server.start(flags=SAVING)
    assert server.inference.get("/ping").json()["failed"] == ["m/2"]
    assert "cut off" in server.describe("m/2")["lastFailure"]["summary"]
    assert "cut off" in server.predict("m/2", json={}).json()["message"]
    assert server.predict("m", json={}).ok and names(server) == ["m"]
    server.stop()
    archive.write_bytes(whole)
    assert server.start(flags=SAVING).describe("m")["modelVersion"] == "2"


def test_state_survives_a_kill_while_loading_and_a_mistyped_start(server):
    (server.store / "slow.py").write_text("import time\ntime.sleep(600)")
    server.launch("slow.py", flags=SAVING)
    eventually(lambda: list(server.home.glob("logs/config/*.cfg")))
    server.stop(signal.SIGKILL)
    assert server.run("mserve", "start", "--models", "typo.mar").returncode == 1
    server.launch(flags=SAVING)
    eventually(lambda: names(server) == ["slow"])
