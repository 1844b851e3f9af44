"""One application's life on two real Ray nodes. The tests share it, and run in this order."""

import contextlib
import json
import os
import re
import shutil
import signal
import socket
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest
import requests

from tests.ray_serve.cluster import two_nodes
from tests.support.server import Api, eventually, together

PUPPET = Path(__file__).parents[1] / "server" / "handlers" / "puppet.py"
WEIGHTS = "0123456789abcdef" * (1 << 20) + "and a second chunk"
SIZE = ("--replicas", 2, "--gpus", 0.25, "--cpus", 0.5)


def write_model(store, name, **config):
    (store / name).mkdir(parents=True)
    shutil.copy(PUPPET, store / name / "handler.py")
    (store / name / "model-config.yaml").write_text(json.dumps(config))
    return store / name


class Application(Api):
    def __init__(self, cluster, folder):
        super().__init__(cluster.url)
        self.url += "/shop"
        self.cluster, self.folder = cluster, folder

    def deploy(self, edition):
        """The files are gone afterwards, as they would be absent on another machine."""
        store = self.folder / "store"
        (write_model(store, "puppet") / "edition.txt").write_text(edition)
        (store / "puppet" / "weights.txt").write_text(WEIGHTS)
        write_model(store, "batcher", batchSize=8, maxBatchDelay=2000)
        pack = ["mserve-archive", "--model-name", "packed", "--version", "1", "--handler", PUPPET]
        subprocess.run([*pack, "--export-path", store], env=self.cluster.env, check=True)
        (self.folder / "config.properties").write_text("max_response_size=20MB\n")
        words = ("--model-store", "store", "--models", "all", "--route-prefix", "/shop", *SIZE)
        done = self.mserve("deploy", *words)
        assert done.returncode == 0, done.stderr
        shutil.rmtree(store)
        return done

    def mserve(self, *words):
        return self.cluster.mserve(*words, cwd=self.folder)

    def read_keys(self):
        return {role: e["key"] for role, e in json.loads(self.mserve("keys").stdout).items()}

    def bearer(self, role):
        return {"Authorization": f"Bearer {self.keys[role]}"}

    def ask(self, model="puppet", *, stream=False, **order):
        headers = self.bearer("inference")
        return self.post(f"/predictions/{model}", json=order, headers=headers, stream=stream)

    def workers(self):
        """The pids of puppet's workers, once every request is answered and there are two."""

        def both():
            replies = together(lambda _: self.ask(), range(8))
            pids = {reply.json()["pid"] for reply in replies if reply.ok}
            return all(reply.ok for reply in replies) and len(pids) == 2 and pids

        return eventually(both)


@pytest.fixture(scope="module")
def app(tmp_path_factory):
    with two_nodes() as cluster:
        app = Application(cluster, tmp_path_factory.mktemp("deployer"))
        app.announcement = app.deploy("first").stdout
        app.keys = app.read_keys()
        yield app


def node_of(pid):
    return psutil.Process(pid).environ()["RAY_RAYLET_PID"]


def is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@contextlib.contextmanager
def requests_held_by_both_replicas(app, folder):
    gates = [folder / str(number) for number in range(8)]
    with ThreadPoolExecutor(len(gates)) as pool:
        held = [pool.submit(app.ask, do="hold", gate=str(gate)) for gate in gates]
        try:
            eventually(lambda: len(list(folder.glob("*.entered"))) == 2)  # Each has one worker.
            yield held
        finally:
            for gate in gates:
                gate.touch()


def test_one_command_serves_archives_and_folders_from_both_nodes(app):
    assert f"{app.url}/predictions/MODEL" in app.announcement
    assert len(set(map(node_of, app.workers()))) == 2
    assert app.ask("packed", do="echo", value={"é": 1}).json() == {"é": 1}
    assert app.ask(do="read", file="weights.txt").text == WEIGHTS
    assert app.get("/ping").json() == {"status": "Healthy"}


def test_keys_are_needed_and_hidden_from_handlers(app):
    refusal = app.post("/predictions/puppet", json={})
    assert (refusal.status_code, refusal.json()["type"]) == (400, "InvalidKeyException")
    assert app.get("/models", headers=app.bearer("inference")).status_code == 400
    for pid in app.workers():
        assert not set(app.keys.values()) & set(psutil.Process(pid).environ().values())


def test_workers_get_the_gpu_and_cores_that_ray_granted(app):
    for name, granted in {"CUDA_VISIBLE_DEVICES": "0", "OMP_NUM_THREADS": "1"}.items():
        assert app.ask(do="environment", name=name).json() == {"value": granted}
    (puppet,) = app.get("/models/puppet", headers=app.bearer("management")).json()
    assert puppet["maxWorkers"] == 1


def test_models_can_be_described_but_not_changed(app):
    headers = app.bearer("management")
    listed = app.get("/models?limit=2", headers=headers).json()["models"]
    assert [model["modelName"] for model in listed] == ["batcher", "packed"]
    refusal = app.put("/models/puppet?min_worker=0", headers=headers)
    assert refusal.status_code == 409
    assert "only one replica" in refusal.json()["message"]
    assert app.put("/models%2Fpuppet?min_worker=0", headers=headers).status_code == 404


def test_batches_outgrow_rays_default_limit_of_five(app):
    replies = together(lambda _: app.ask("batcher"), range(16))
    assert max(reply.json()["batch"] for reply in replies) == 8


def test_bodies_headers_and_errors_pass_through(app):
    headers = app.bearer("inference") | {"Content-Type": "application/json"}
    parts = [b'{"do": "echo", "value": "', b"x" * 3_000_000, b'"}']
    assert len(app.post("/predictions/puppet", data=iter(parts), headers=headers).text) == 3_000_000
    too_large = app.post("/predictions/puppet", data=b"x" * 7_000_000, headers=headers)
    assert (too_large.status_code, "max_request_size" in too_large.text) == (413, True)
    failure = app.ask(do="fail")
    assert (failure.status_code, "ValueError" in failure.text) == (503, True)
    assert "x-mserve-request-id" in failure.headers
    assert app.ask(do="header", name="X-Shelf", value="top").headers["X-Shelf"] == "top"


def test_a_stream_arrives_as_it_is_made(app, tmp_path):
    gate = tmp_path / "gate"
    reply = app.ask(do="stream", parts=1, then={"do": "hold", "gate": str(gate)}, stream=True)
    parts = reply.iter_content(None)
    assert next(parts) == b"x"
    gate.touch()
    assert b"".join(parts) == b"released"


def test_a_stream_that_fails_does_not_look_complete(app):
    with pytest.raises(requests.exceptions.ChunkedEncodingError):
        app.ask(do="stream", parts=1, then={"do": "exit"})


def test_work_stops_when_its_client_leaves(app, tmp_path):
    body = json.dumps({"do": "steps", "gate": str(tmp_path / "gate")})
    head = (
        f"POST /shop/predictions/puppet HTTP/1.1\r\nHost: here\r\nContent-Length: {len(body)}\r\n"
        f"Content-Type: application/json\r\nAuthorization: Bearer {app.keys['inference']}\r\n\r\n"
    )
    with socket.create_connection(("127.0.0.1", app.port)) as client:
        client.sendall((head + body).encode())
        eventually((tmp_path / "gate.entered").exists)
    eventually((tmp_path / "gate.closed").exists)


def test_each_replicas_metrics_reach_rays_exporter(app):
    def replicas():
        lines = re.findall(r"^ray_mserve_request_seconds_bucket{.*", app.cluster.metrics(), re.M)
        wanted = ('model_name="puppet"', 'le="+Inf"', "replica=")
        return [line for line in lines if all(label in line for label in wanted)]

    eventually(lambda: len(replicas()) == 2, 20)


def test_redeploying_keeps_the_keys_and_loses_no_request(app):
    finished = threading.Event()

    def keep_asking():
        replies = []
        while not finished.wait(0.05):
            replies.append(app.ask(do="read", file="edition.txt").text)
        return replies

    with ThreadPoolExecutor() as pool:
        asking = pool.submit(keep_asking)
        try:
            app.deploy("second")
        finally:
            finished.set()
    assert set(asking.result()) == {"first", "second"}


def test_a_model_that_cannot_load_fails_the_deployment_with_its_cause(app):
    model = write_model(app.folder, "broken")
    (model / "handler.py").write_text("import a_module_that_is_absent\n")
    done = app.mserve("deploy", "--name", "other", "--models", model, "--shared-disk")
    assert done.returncode == 1
    assert "a_module_that_is_absent" in done.stderr
    assert "Traceback" not in done.stderr


def test_service_resumes_by_itself_after_a_node_is_lost(app, tmp_path):
    before = app.workers()
    with requests_held_by_both_replicas(app, tmp_path) as held:
        app.cluster.lose_a_node()
        eventually(lambda: sum(map(is_running, before)) == 1)
    assert {200} < {future.result().status_code for future in held} <= {200, 500, 503}
    after = app.workers()
    assert len(after - before) == 1
    assert {
        r.text for r in together(lambda _: app.ask(do="read", file="edition.txt"), range(8))
    } == {"second"}


def test_a_replica_whose_server_is_killed_is_replaced(app, tmp_path):
    victim, survivor = app.workers()
    server = next(p for p in psutil.Process(victim).parents() if "mserve.ray.child" in p.cmdline())
    with requests_held_by_both_replicas(app, tmp_path) as held:
        os.kill(server.pid, signal.SIGKILL)
        eventually(lambda: not is_running(victim))
    assert {200} < {future.result().status_code for future in held} <= {200, 500, 503}
    assert survivor in app.workers()


def test_deleting_answers_what_was_accepted_and_leaves_nothing(app, tmp_path):
    workers, gate = app.workers(), tmp_path / "gate"
    stored = list(app.cluster.home.glob("ray/session_latest/mserve-*/files/*"))
    with ThreadPoolExecutor() as pool:
        held = pool.submit(app.ask, do="hold", gate=str(gate))
        eventually((tmp_path / "gate.entered").exists)
        deleting = pool.submit(app.mserve, "delete")
        try:
            eventually(lambda: sum(map(is_running, workers)) == 1)  # The idle replica goes first.
        finally:
            gate.touch()
    assert held.result().text == "released"
    assert deleting.result().returncode == 0
    assert not any(map(is_running, workers))
    assert stored
    assert not any(file.exists() for file in stored)
