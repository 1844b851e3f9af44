"""A server that the yardstick started: asking it, watching it and stopping it."""

import contextlib
import http.client
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import grpc
import psutil

from benchmarks.yardstick.places import HOST, venv_of
from benchmarks.yardstick.servers import SERVERS
from benchmarks.yardstick.workloads import DELAY_MS, Workload

PATIENCE_S = 120
IDLE_CORES = 0.25


class Server:
    def __init__(self, name: str, load: Workload, folder: Path) -> None:
        self.name, self.load, self.folder = name, load, folder
        self.launch = SERVERS[name](folder, load)
        self.url = f"http://{HOST}:{self.launch.port}{self.launch.protocol.path}"
        env = {
            k: v for k, v in os.environ.items() if not k.startswith(("TS_", "MSERVE_", "MOSEC_"))
        }
        env |= {
            "PATH": f"{venv_of(name) / 'bin'}{os.pathsep}{env['PATH']}",
            "TMPDIR": str(folder),
            "TEMP": str(folder),
            "WORK_KIND": load.kind,
            "WORK_BATCH": str(load.batch),
            "WORK_DELAY_MS": str(DELAY_MS),
            **self.launch.env,
        }
        self._started = time.monotonic()
        with (folder / "server.log").open("wb") as log:
            self._process = subprocess.Popen(
                self.launch.command,
                cwd=folder,
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )

    def call(self, body: bytes) -> bytes:
        """The whole reply to one request. Raises OSError for anything but success."""
        data, headers = self.launch.protocol.encode(body)
        return self._call_grpc(data) if self.load.grpc else self._call_http(data, headers)

    def answer(self, body: bytes) -> bytes:
        return self.launch.protocol.decode(self.call(body))

    def seconds_to_first_answer(self, body: bytes) -> float:
        failure = None
        while self._process.poll() is None and time.monotonic() < self._started + PATIENCE_S:
            try:
                self.call(body)
                return time.monotonic() - self._started
            except OSError as error:
                failure = error
                time.sleep(0.01)
        log = (self.folder / "server.log").read_text(errors="replace")
        sys.exit(f"{self.name} never answered ({failure}):\n{log[-4000:]}")

    def wait_until_idle(self) -> None:
        """Leftover requests and background compiling must not cost the next server its cores."""
        deadline, window_s = time.monotonic() + PATIENCE_S, 0.1
        while time.monotonic() < deadline:
            before = self._cpu_seconds()
            time.sleep(window_s)
            if abs(self._cpu_seconds() - before) < IDLE_CORES * window_s:
                return
        sys.exit(f"{self.name} is still busy {PATIENCE_S} s after its last request.")

    def memory_mb(self) -> float:
        return sum(member.memory_full_info().pss for member in self._family()) / 2**20

    def stop(self) -> None:
        members = self._family() if self._process.poll() is None else []
        for sent in (signal.SIGTERM, signal.SIGKILL):
            for member in members:
                with contextlib.suppress(psutil.NoSuchProcess):
                    member.send_signal(sent)
            members = psutil.wait_procs(members, timeout=0.5)[1]
        self._process.wait()

    def _family(self) -> list[psutil.Process]:
        root = psutil.Process(self._process.pid)
        return [root, *root.children(recursive=True)]

    def _cpu_seconds(self) -> float:
        total = 0.0
        for member in self._family():
            with contextlib.suppress(psutil.NoSuchProcess):
                total += sum(member.cpu_times()[:2])
        return total

    def _call_http(self, data: bytes, headers: dict[str, str]) -> bytes:
        connection = http.client.HTTPConnection(HOST, self.launch.port, timeout=PATIENCE_S)
        with contextlib.closing(connection):
            connection.request("POST", self.launch.protocol.path, data, headers)
            reply = connection.getresponse()
            body = reply.read()
        if reply.status != 200:
            raise OSError(f"{self.name} replied {reply.status} {body[:300]!r}")
        return body

    def _call_grpc(self, data: bytes) -> bytes:
        # A pool of its own, or a failed connection's back-off would delay the next attempt.
        options = [("grpc.enable_http_proxy", 0), ("grpc.use_local_subchannel_pool", 1)]
        with grpc.insecure_channel(f"{HOST}:{self.launch.port}", options) as channel:
            try:
                return bytes(channel.unary_unary(self.launch.protocol.path)(data, PATIENCE_S))
            except grpc.RpcError as error:
                raise OSError(f"{self.name} replied {error.code()} {error.details()}") from error


@contextlib.contextmanager
def running(name: str, load: Workload) -> Iterator[Server]:
    with tempfile.TemporaryDirectory(prefix="yardstick-", ignore_cleanup_errors=True) as folder:
        server = Server(name, load, Path(folder))
        try:
            yield server
        finally:
            server.stop()
