"""Runs mserve or TorchServe on loopback, in a folder of its own."""

import contextlib
import http.client
import json
import os
import socket
import ssl
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Literal

import psutil

from benchmarks.wide.store import Store

Profile = Literal["plain", "tokens", "tls", "crowd", "budget"]
BUDGET_MB = 2000  # The frontend, the shared libraries and four DistilBERT workers.
_PATIENCE_S = 60
_NO_LOGS = '<Configuration><Loggers><Root level="off"/></Loggers></Configuration>'


def wait_for(check: Callable[[], object]) -> None:
    deadline = time.monotonic() + _PATIENCE_S
    while not check():
        if time.monotonic() > deadline:
            raise TimeoutError(f"Still waiting after {_PATIENCE_S} s.")
        time.sleep(0.05)


def connect(port: int, certificate: Path | None) -> http.client.HTTPConnection:
    if certificate:
        trust = ssl.create_default_context(cafile=certificate)
        return http.client.HTTPSConnection("127.0.0.1", port, timeout=_PATIENCE_S, context=trust)
    return http.client.HTTPConnection("127.0.0.1", port, timeout=_PATIENCE_S)


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


class Server:
    def __init__(self, program: Path, profile: Profile, store: Store, home: Path) -> None:
        self.program, self.profile, self.store, self.home = program, profile, store, home
        self.is_peer = program.name == "torchserve"
        self.ports = {api: _free_port() for api in ("inference", "management", "metrics", "grpc")}
        self._loaded: set[str] = set()
        (home / "config.properties").write_text(
            "".join(f"{key}={value}\n" for key, value in self._properties().items())
        )
        (home / "log4j2.xml").write_text(_NO_LOGS)
        flags = ["--start", "--foreground", "--ncs", "--enable-model-api"]
        flags += ["--ts-config", "config.properties", "--model-store", str(store.folder)]
        flags += ["--disable-token-auth"] * (profile != "tokens")
        flags += ["--log-config", "log4j2.xml"] * self.is_peer
        env = os.environ | {"TMPDIR": str(home), "TEMP": str(home)}
        with (home / "console.txt").open("w") as log:
            self.process = psutil.Popen(
                [program, *flags], cwd=home, env=env, stdout=log, stderr=subprocess.STDOUT
            )

    def _properties(self) -> dict[str, object]:
        apis = ("inference", "management", "metrics")
        properties: dict[str, object] = {f"{api}_address": self.url(api) for api in apis}
        properties |= {
            "grpc_inference_port": self.ports["grpc"],
            "grpc_management_port": _free_port(),
            "job_queue_size": 4000,
            "max_request_size": 10**8,
            "max_response_size": 10**8,
        }
        if self.profile == "budget":
            properties["memory_budget"] = BUDGET_MB * 10**6
        return properties | (self.store.certificate if self.profile == "tls" else {})

    def url(self, api: str = "inference") -> str:
        return f"{'https' if self.certificate(api) else 'http'}://127.0.0.1:{self.ports[api]}"

    def key(self, api: str = "inference") -> dict[str, str]:
        if self.profile != "tokens":
            return {}
        keys = json.loads((self.home / "key_file.json").read_text())
        return {"Authorization": f"Bearer {keys[api]['key']}"}

    def certificate(self, api: str = "inference") -> Path | None:
        secure = (self.profile, api) == ("tls", "inference")
        return self.store.folder / "cert.pem" if secure else None

    def call(self, api: str, method: str, path: str, body: bytes = b"", kind: str = "") -> bytes:
        with contextlib.closing(connect(self.ports[api], self.certificate(api))) as connection:
            headers = self.key(api) | {"Content-Type": kind or "application/octet-stream"}
            connection.request(method, path, body, headers)
            reply = connection.getresponse()
            content = reply.read()
        if reply.status >= 400:
            raise RuntimeError(f"{method} {path} gave {reply.status}: {content[:300]!r}")
        return content

    def predict(self, model: str, body: bytes = b"x", kind: str = "") -> bytes:
        return self.call("inference", "POST", f"/predictions/{model}", body, kind)

    def register(self, url: str, name: str, workers: int = 1) -> bytes:
        query = f"url={url}&model_name={name}&initial_workers={workers}&synchronous=true"
        return self.call("management", "POST", f"/models?{query}")

    def load(self, model: str) -> str:
        """Registers it unless an earlier case has, and gives the path of its predictions."""
        if model not in self._loaded:
            self.register(self.store.archive(model), model)
            self._loaded.add(model)
        return f"/predictions/{model}"

    def unload(self, model: str) -> None:
        self.call("management", "DELETE", f"/models/{model}")
        self._loaded.discard(model)

    def workers(self, model: str) -> list[Any]:
        workers = json.loads(self.call("management", "GET", f"/models/{model}"))[0]["workers"]
        return [worker for worker in workers if worker["status"] == "READY"]

    def family(self) -> list[psutil.Process]:
        return [self.process, *self.process.children(recursive=True)]

    def answers(self) -> bool:
        if self.process.poll() is not None:
            raise RuntimeError(f"It exited: {(self.home / 'console.txt').read_text()}")
        try:
            self.call("inference", "GET", "/ping")
            self.call("management", "GET", "/models")
        except (OSError, ValueError):
            return False
        return True


@contextlib.contextmanager
def serving(program: Path, profile: Profile, store: Store) -> Iterator[Server]:
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as home:
        server = Server(program, profile, store, Path(home))
        try:
            wait_for(server.answers)
            yield server
        finally:
            for process in server.family() if server.process.is_running() else ():
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.kill()
            server.process.wait()
