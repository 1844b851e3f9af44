"""Runs a real server, as a user would, in a folder of its own."""

import json
import os
import re
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import requests

PATIENCE_S = 60  # Only a failing test waits this long.
OPEN = ("--ncs", "--disable-token-auth", "--enable-model-api")


def eventually(check, timeout_s=PATIENCE_S):
    """Poll until check() is truthy, and return what it gave."""
    deadline = time.monotonic() + timeout_s
    while not (result := check()):
        assert time.monotonic() < deadline, f"still not true after {timeout_s} s"
        time.sleep(0.01)
    return result


def together(call, items):
    """Run call(item) for all items at once. The results keep the order of the items."""
    items = list(items)
    with ThreadPoolExecutor(len(items)) as pool:
        return list(pool.map(call, items))


class Api:
    def __init__(self, url):
        self.url = url
        self.port = int(url.rpartition(":")[2]) if url.startswith("http") else None

    def request(self, method, path, **options):
        with requests.Session() as session:
            session.trust_env = False
            return session.request(method, self.url + path, **{"timeout": PATIENCE_S, **options})

    def get(self, path, **options):
        return self.request("GET", path, **options)

    def post(self, path, **options):
        return self.request("POST", path, **options)

    def put(self, path, **options):
        return self.request("PUT", path, **options)

    def delete(self, path, **options):
        return self.request("DELETE", path, **options)


class Server:
    """Its folder holds `store`, its logs and its private TMPDIR. Every port is a free one."""

    def __init__(self, home):
        self.home, self.store, self.tmp = home, home / "store", home / "tmp"
        self.store.mkdir(parents=True)
        self.tmp.mkdir()
        self.process = None
        self.env = {k: v for k, v in os.environ.items() if not k.startswith(("TS_", "MSERVE_"))}
        self.env["TMPDIR"] = str(self.tmp)
        self.env["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{self.env['PATH']}"
        self.configure()

    def configure(self, **properties):
        apis = ("inference", "management", "metrics")
        ports = {f"{api}_address": "http://127.0.0.1:0" for api in apis}
        ports |= {"grpc_inference_port": 0, "grpc_management_port": 0}
        lines = (f"{key}={value}\n" for key, value in (ports | properties).items())
        (self.home / "config.properties").write_text("".join(lines))
        return self

    def model(self, name, handler, *files, **config):
        """Put a model's folder in the store: a handler file, other files and model-config.yaml."""
        fixed_size = {"maxWorkers": config.get("minWorkers", 1)}
        folder = self.store / name
        folder.mkdir(exist_ok=True)
        (folder / "handler.py").write_bytes(Path(handler).read_bytes())
        for file in map(Path, files):
            (folder / file.name).write_bytes(file.read_bytes())
        (folder / "model-config.yaml").write_text(json.dumps(fixed_size | config))
        return name

    def run(self, *command, **options):
        """Run a command to its end, in this server's folder and environment."""
        options = {"cwd": self.home, "env": self.env, "timeout": PATIENCE_S, **options}
        return subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)

    def launch(self, *models, flags=OPEN):
        """Start in the foreground, and return as soon as it listens."""
        command = ["mserve", "start", "--foreground", "--model-store", "store", *flags]
        with (self.home / "console.txt").open("w") as console:
            self.process = subprocess.Popen(
                [*command, *(["--models", *map(str, models)] if models else [])],
                cwd=self.home,
                env=self.env,
                stdin=subprocess.DEVNULL,
                stdout=console,
                stderr=console,
                start_new_session=True,
            )
        self._while_running(lambda: self.find(f"{self.process.pid}-*"))
        return self

    def start(self, *models, flags=OPEN):
        """Start in the foreground, and return once the models are ready or have failed."""
        self.launch(*models, flags=flags)
        self._while_running(lambda: "Model server started." in self.console())
        return self

    def find(self, pattern="*"):
        """Learn a running server's addresses from its own record."""
        for record in self.tmp.glob(f"mserve-*/{pattern}/instance.json"):
            self.addresses = json.loads(record.read_text())["addresses"]
            for api in ("inference", "management", "metrics"):
                setattr(self, api, Api(self.addresses[api]) if api in self.addresses else None)
            return True
        return False

    def stop(self, sent=signal.SIGTERM):
        self.process.send_signal(sent)
        return self.process.wait(PATIENCE_S)

    def close(self):
        if self.process and self.process.poll() is None:
            self.stop(signal.SIGKILL)

    def console(self):
        return (self.home / "console.txt").read_text(errors="replace")

    def log(self, name="ts_log.log"):
        return (self.home / "logs" / name).read_text()

    def predict(self, model, **options):
        return self.inference.post(f"/predictions/{model}", **options)

    def register(self, url, **parameters):
        return self.management.post(
            "/models", params={"url": url, "initial_workers": 1, **parameters}
        )

    def describe(self, model, **parameters):
        reply = self.management.get(f"/models/{model}", params=parameters)
        assert reply.status_code == 200, reply.text
        return reply.json()[0]

    def pids(self, model):
        return [w["pid"] for w in self.describe(model)["workers"] if w["status"] == "READY"]

    def samples(self, name, **labels):
        """The values of the Prometheus samples that have this name and these labels."""
        found = re.findall(
            rf"^{name}(?:\{{(.*)\}})? (\S+)$", self.metrics.get("/metrics").text, re.M
        )
        wanted = [f'{key}="{value}"' for key, value in labels.items()]
        return [float(value) for have, value in found if all(pair in have for pair in wanted)]

    def _while_running(self, check):
        def alive_and_true():
            assert self.process.poll() is None, f"the server exited:\n{self.console()}"
            return check()

        eventually(alive_and_true)
