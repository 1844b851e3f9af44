"""Builds archives and runs one server at a time, using only its commands and HTTP."""

import contextlib
import json
import os
import random
import re
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

import pytest
import requests

from tests.support.server import OPEN, PATIENCE_S, eventually, together

HERE = Path(__file__).resolve().parent
HANDLERS = HERE / "handlers"
PROBE_CONFIG = "minWorkers: 1\nmaxWorkers: 1\nhandler:\n  threshold: 0.25\n  tags: [a, b]\n"
PRODUCTS = {
    "mserve": {
        "start": ["mserve", "start", "--foreground"],
        "stop": ["mserve", "stop"],
        "archive": ["mserve-archive"],
    },
    "torchserve": {
        "start": ["torchserve", "--start", "--foreground"],
        "stop": ["torchserve", "--stop"],
        "archive": ["torch-model-archiver"],
    },
}


def command(action):
    product = os.environ.get("SERVER", "mserve")
    if product not in PRODUCTS:
        pytest.exit(f"SERVER must be one of {sorted(PRODUCTS)}, not {product!r}", 2)
    program, *rest = PRODUCTS[product][action]
    # The environment that runs pytest comes first, whether or not it is activated.
    found = shutil.which(program, path=Path(sys.executable).parent) or shutil.which(program)
    if not found:
        pytest.exit(f"{program} is not on PATH (SERVER={product})", 2)
    return [str(Path(found).absolute()), *rest]


_handed_out = set()


def free_port():
    span = os.environ.get("COMPATIBILITY_PORTS")
    for _ in range(1000):
        wanted = random.randint(*map(int, span.split("-"))) if span else 0
        with socket.socket() as probe, contextlib.suppress(OSError):
            probe.bind(("127.0.0.1", wanted))
            port = probe.getsockname()[1]
            if port not in _handed_out:
                _handed_out.add(port)
                return port
    raise RuntimeError("no free loopback port")


def private_env(tmp, extra=None):
    env = {k: v for k, v in os.environ.items() if not k.startswith(("TS_", "MSERVE_"))}
    for name in ("LOG_LOCATION", "METRICS_LOCATION"):
        env.pop(name, None)
    for name in ("TMPDIR", "TEMP", "TMP", "XDG_RUNTIME_DIR"):
        env[name] = str(tmp)
    return {**env, "OMP_NUM_THREADS": "1", **(extra or {})}


class Api:
    """One of the server's HTTP listeners."""

    def __init__(self):
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"

    def request(self, method, path, token=None, **options):
        with requests.Session() as session:
            session.trust_env = False
            if token:
                session.headers["Authorization"] = f"Bearer {token}"
            options.setdefault("timeout", PATIENCE_S)
            return session.request(method, self.url + path, **options)

    def get(self, path, **options):
        return self.request("GET", path, **options)

    def post(self, path, **options):
        return self.request("POST", path, **options)

    def put(self, path, **options):
        return self.request("PUT", path, **options)

    def delete(self, path, **options):
        return self.request("DELETE", path, **options)

    def listening(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0


class Server:
    def __init__(self, home, store, properties, env):
        self.home, self.store = home, store
        self.inference, self.management, self.metrics = Api(), Api(), Api()
        self.process = None
        (home / "tmp").mkdir()
        self.env = private_env(home / "tmp", env)
        self.config = home / "config.properties"
        self.config.write_text(
            f"inference_address={self.inference.url}\n"
            f"management_address={self.management.url}\n"
            f"metrics_address={self.metrics.url}\n"
            f"grpc_inference_port={free_port()}\n"
            f"grpc_management_port={free_port()}\n"
            f"initial_worker_port={free_port()}\n"
            "default_workers_per_model=1\n"
            "number_of_gpu=0\n" + properties
        )

    def start(self, models=(), flags=OPEN, config=True):
        """config: True for this server's own file, a path for another, False for none."""
        argv = command("start")
        if config:
            argv += ["--ts-config", str(self.config if config is True else config)]
        argv += ["--model-store", str(self.store)]
        if models:
            argv += ["--models", *models]
        with (self.home / "console.log").open("ab") as log:
            self.process = subprocess.Popen(
                [*argv, *flags],
                cwd=self.home,
                env=self.env,
                start_new_session=True,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=subprocess.STDOUT,
            )

        def up():
            assert self.running, f"the server exited:\n{self.console()}"
            return self.inference.listening() and self.management.listening()

        eventually(up)
        return self

    @property
    def running(self):
        return self.process is not None and self.process.poll() is None

    def console(self):
        return (self.home / "console.log").read_text(errors="replace")[-4000:]

    def stop(self):
        """Stop the way a user does, and wait for the foreground command to return."""
        done = subprocess.run(
            command("stop"), cwd=self.home, env=self.env, capture_output=True, timeout=PATIENCE_S
        )
        self.process.wait(PATIENCE_S)
        eventually(lambda: not self.inference.listening())
        return done

    def close(self):
        """End the process group that start() made."""
        if self.process is None:
            return
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self.process.pid, signal.SIGTERM)
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(15)
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()
        self.process = None

    def predict(self, model, **options):
        return self.inference.post(f"/predictions/{model}", **options)

    def register(self, url, **params):
        """Register with one worker, unless told otherwise, and insist that it worked."""
        params = {"url": url, "initial_workers": 1, "synchronous": "true", **params}
        reply = self.management.post("/models", params=params)
        assert reply.status_code == 200, reply.text
        return reply

    def describe(self, model, **options):
        reply = self.management.get(f"/models/{model}", **options)
        assert reply.status_code == 200, reply.text
        return reply.json()[0]

    def model_names(self):
        return [m["modelName"] for m in self.management.get("/models").json()["models"]]

    def wait_ready(self, model, workers=1, **options):
        def ready():
            reply = self.management.get(f"/models/{model}", **options)
            found = reply.json()[0]["workers"] if reply.ok else None
            return found is not None and [w["status"] for w in found] == ["READY"] * workers

        eventually(ready)

    def samples(self, name, **labels):
        """Values of the Prometheus samples that have this name and these labels."""
        values = []
        for line in self.metrics.get("/metrics").text.splitlines():
            match = re.match(r"(\w+)(?:\{(.*)\})? (\S+)", line)
            if match and match[1] == name:
                have = dict(re.findall(r'(\w+)="([^"]*)"', match[2] or ""))
                if labels.items() <= have.items():
                    values.append(float(match[3]))
        return values


class Lab:
    """A scratch folder with a model store, and at most one running server."""

    handlers = HANDLERS
    eventually = staticmethod(eventually)
    together = staticmethod(together)
    free_port = staticmethod(free_port)

    def __init__(self):
        # A short path: worker sockets live under it, and socket paths are limited in length.
        self.root = Path(tempfile.mkdtemp(prefix="acc")).resolve()
        self.store = self.folder()
        self.current = self._shared = None

    def folder(self, files=None):
        """A fresh folder holding {relative path: text}."""
        folder = Path(tempfile.mkdtemp(prefix="", dir=self.root))
        for name, text in (files or {}).items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(text, encoding="utf-8")
        return folder

    def archiver(self, *argv, cwd=None):
        return subprocess.run(
            command("archive") + [str(a) for a in argv],
            cwd=cwd or self.folder(),
            env=private_env(self.folder()),
            capture_output=True,
            text=True,
            timeout=PATIENCE_S,
        )

    def archive(self, name, handler, *argv, version="1.0", config=None, files=None, store=None):
        """Run the archiver in a project folder holding the handlers and `files`."""
        project = self.folder(files)
        for source in HANDLERS.glob("*.py"):
            if not (project / source.name).exists():
                shutil.copyfile(source, project / source.name)
        if config:
            (project / "model-config.yaml").write_text(config)
            argv += ("--config-file", "model-config.yaml")
        done = self.archiver(
            "--model-name",
            name,
            "--version",
            version,
            "--handler",
            handler,
            "--export-path",
            store or self.store,
            "--force",
            *argv,
            cwd=project,
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return f"{name}.mar"

    def workflow(self, name, spec, handler):
        """Write a workflow archive in the layout of torch-workflow-archiver."""
        manifest = {
            "createdOn": "01/10/2024 12:00:00",
            "archiverVersion": "0.2.15",
            "workflow": {"workflowName": name, "specFile": "spec.yaml", "handler": "steps.py"},
        }
        with zipfile.ZipFile(self.store / f"{name}.war", "w") as war:
            war.writestr("WAR-INF/MANIFEST.json", json.dumps(manifest))
            war.writestr("spec.yaml", spec)
            war.writestr("steps.py", handler)
        return f"{name}.war"

    def serve(self, properties="", models=(), flags=OPEN, env=None, store=None):
        """Start a server in place of the one now running."""
        self.close()
        self.current = Server(self.folder(), store or self.store, properties, env)
        return self.current.start(models, flags)

    def shared(self):
        if self._shared is None or not self._shared.running:
            self.archive(
                "probe",
                "probe.py",
                "--extra-files",
                "notes.txt,assets",
                version="2.5",
                config=PROBE_CONFIG,
                files={"notes.txt": "n", "assets/vocab.txt": "v", "assets/rules/en.txt": "r"},
            )
            self.archive("replies", "replies.py")
            self._shared = self.serve(
                "metrics_mode=prometheus\nmodel_metrics_auto_detect=true\n",
                models=["probe=probe.mar", "replies.mar"],
                env={"SHOP_REGION": "north"},
            )
            self._shared.wait_ready("probe")
            self._shared.wait_ready("replies")
        return self._shared

    def close(self):
        if self.current:
            self.current.close()


@pytest.fixture(scope="session")
def lab():
    lab = Lab()
    yield lab
    lab.close()
    if os.environ.get("COMPATIBILITY_KEEP"):
        print(f"\nkept {lab.root}")
    else:
        shutil.rmtree(lab.root, ignore_errors=True)


@pytest.fixture
def server(lab):
    """The shared server, serving `probe` and `replies`. Models that a test adds are removed."""
    server = lab.shared()
    yield server
    for name in set(server.model_names()) - {"probe", "replies"} if server.running else ():
        default = server.describe(name)["modelVersion"]
        versions = [v["modelVersion"] for v in server.management.get(f"/models/{name}/all").json()]
        for version in sorted(versions, key=lambda v: v == default):
            server.management.delete(f"/models/{name}/{version}")


def pytest_collection_modifyitems(items):
    """Tests on the shared server go first, so that it starts only once. Other suites stay put."""
    places = [at for at, item in enumerate(items) if item.path.is_relative_to(HERE)]
    ordered = sorted((items[at] for at in places), key=lambda i: "server" not in i.fixturenames)
    for at, item in zip(places, ordered, strict=True):
        items[at] = item
