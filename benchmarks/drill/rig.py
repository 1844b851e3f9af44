"""Packs the fixtures, runs a server, and talks to it."""

import asyncio
import contextlib
import itertools
import json
import os
import shutil
import socket
import subprocess
import time
from collections.abc import AsyncIterator, Sequence
from pathlib import Path
from typing import Any

import aiohttp
import psutil

from benchmarks.drill.descendants import processes
from benchmarks.drill.replies import Reply
from benchmarks.drill.staging import NotStaged, need, now

FIXTURES = Path(__file__).resolve().parent / "fixtures"
HOST = "127.0.0.1"
SERVERS = {  # start command, archiver, archiver flags that skip the import check
    "mserve": (["mserve", "start"], "mserve-archive", ["--no-check"]),
    "torchserve": (["torchserve", "--start"], "torch-model-archiver", []),
}


class Rig:
    """One temp folder, one server, and a client for it."""

    def __init__(self, server: str, root: Path, port: int, http: aiohttp.ClientSession) -> None:
        self.launcher, self.archiver, self.no_check = SERVERS[server]
        self.root, self.port, self.http = root, port, http
        self.ids = itertools.count()
        self.started: list[subprocess.Popen[bytes]] = []
        for name in ("store", "tmp", "run"):
            (root / name).mkdir()
        shutil.copytree(FIXTURES, root / "src", ignore=shutil.ignore_patterns("__pycache__"))
        (root / "journal").touch()
        self.env = {k: v for k, v in os.environ.items() if not k.startswith("TS_")}
        self.env.update(dict.fromkeys(("TMPDIR", "TEMP", "TMP"), str(root / "tmp")))
        self.env.update(
            LOG_LOCATION=str(root / "run/logs"), METRICS_LOCATION=str(root / "run/logs")
        )

    def archive(
        self,
        name: str,
        handler: str,
        extra: Sequence[str] = (),
        version: str = "1.0",
        check: bool = False,
        **config: Any,
    ) -> subprocess.CompletedProcess[str]:
        """Run the archiver in the sources' folder, as a user would."""
        settings = {"minWorkers": 1, "maxWorkers": config.get("minWorkers", 1), **config}
        text = "".join(f"{key}: {value}\n" for key, value in settings.items())
        (self.root / "src/model-config.yaml").write_text(text)
        command = [self.archiver, "--model-name", name, "--version", version, "--handler", handler]
        command += ["--config-file", "model-config.yaml", "--export-path", str(self.root / "store")]
        command += ["--extra-files", ",".join(["journal.py", *extra])]
        return subprocess.run(
            command + ([] if check else self.no_check),
            cwd=self.root / "src",
            env=self.env,
            timeout=30,
            text=True,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )

    def pack(
        self, name: str, handler: str = "echo.py", extra: Sequence[str] = (), **config: Any
    ) -> Path:
        done = self.archive(name, handler, extra, **config)
        need(done.returncode == 0, f"the archiver refused {handler}: {done.stdout[-200:]!r}")
        return self.root / "store" / f"{name}.mar"

    def spawn(self, command: list[str]) -> None:
        with (self.root / "run/console.log").open("ab") as console:
            self.started.append(
                subprocess.Popen(
                    command,
                    cwd=self.root / "run",
                    start_new_session=True,
                    env={"DRILL_JOURNAL": str(self.root / "journal"), **self.env},
                    stdin=subprocess.DEVNULL,
                    stdout=console,
                    stderr=console,
                )
            )

    def check_ports(self) -> None:
        """Never talk to a server that the drill did not start."""
        for port in range(self.port, self.port + 5):
            with socket.socket() as probe:
                probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
                try:
                    probe.bind((HOST, port))
                except OSError:
                    raise NotStaged(f"port {port} is in use") from None

    async def start(self, workers: dict[str, int], **properties: object) -> None:
        """Start the server and wait for `workers`, a map of model name to worker count."""
        self.check_ports()
        properties = {
            "inference_address": f"http://{HOST}:{self.port}",
            "management_address": f"http://{HOST}:{self.port + 1}",
            "metrics_address": f"http://{HOST}:{self.port + 2}",
            "grpc_inference_address": HOST,
            "grpc_management_address": HOST,
            "grpc_inference_port": self.port + 3,
            "grpc_management_port": self.port + 4,
            "initial_worker_port": self.port + 10,
            "default_workers_per_model": 1,
            "number_of_gpu": 0,
            "disable_system_metrics": "true",
            **properties,
        }
        config = self.root / "config.properties"
        config.write_text("".join(f"{key}={value}\n" for key, value in properties.items()))
        self.spawn(
            [
                *self.launcher,
                "--foreground",
                "--ts-config",
                str(config),
                "--model-store",
                str(self.root / "store"),
                "--models",
                *(f"{name}={name}.mar" for name in workers),
                "--ncs",
                "--disable-token-auth",
                "--enable-model-api",
            ]
        )
        deadline = now() + 30
        for name, count in workers.items():
            while await self.ready_workers(name) < count:
                need(self.started[-1].poll() is None, f"the server exited: {self.log()[-200:]!r}")
                need(now() < deadline, f"model {name} was not ready in 30 s")
                await asyncio.sleep(0.2)

    async def serve(
        self,
        handler: str = "echo.py",
        extra: Sequence[str] = (),
        properties: dict[str, object] | None = None,
        **config: Any,
    ) -> Reply:
        """Start the server with one model, "m", and see it answer."""
        self.pack("m", handler, extra, **config)
        await self.start({"m": config.get("minWorkers", 1)}, **(properties or {}))
        first = await self.ask()
        need(first.ok, f"a plain request got {first.gist}")
        return first

    async def ready_workers(self, name: str) -> int:
        reply = await self.manage("GET", f"/models/{name}", timeout=2)
        if reply.status != 200:
            return 0
        return sum(w["status"] == "READY" for w in json.loads(reply.text)[0]["workers"])

    def frontend(self) -> psutil.Process:
        """The eldest process that listens on the inference port."""
        for process in processes():
            with contextlib.suppress(psutil.NoSuchProcess):
                for c in process.net_connections("tcp"):
                    if c.status == psutil.CONN_LISTEN and c.laddr.port == self.port:
                        return process
        raise NotStaged("no process listens on the inference port")

    def stop(self) -> None:
        deadline = now() + 5
        while (left := processes()) and now() < deadline:
            for process in left:
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.kill()
            time.sleep(0.05)
        for child in self.started:
            child.wait(5)
        psutil.wait_procs(psutil.Process().children(), timeout=2)

    def journal(self, *events: str) -> list[dict[str, Any]]:
        lines = (self.root / "journal").read_text().split("\n")[:-1]
        return [entry for entry in map(json.loads, lines) if entry["event"] in events]

    def batches_with(self, id: str) -> list[dict[str, Any]]:
        return [entry for entry in self.journal("start") if id in entry["ids"]]

    def log(self) -> str:
        files = sorted((self.root / "run").rglob("*.log"))
        return "\n".join(file.read_text(errors="replace") for file in files)

    async def call(
        self, method: str, url: str, timeout: float, id: str = "", **options: Any
    ) -> Reply:
        sent = now()
        limit = aiohttp.ClientTimeout(total=timeout)
        try:
            async with self.http.request(method, url, timeout=limit, **options) as response:
                status, text = response.status, await response.text(errors="replace")
        except TimeoutError:
            status, text = "no answer", ""
        except aiohttp.ClientConnectorError:
            status, text = "refused", ""
        except (aiohttp.ClientError, OSError):
            status, text = "dropped", ""
        return Reply(status, text, sent, now(), id)

    async def manage(self, method: str, path: str, timeout: float = 20, **params: object) -> Reply:
        return await self.call(
            method, f"http://{HOST}:{self.port + 1}{path}", timeout, params=params
        )

    async def register(self, file: str, timeout: float = 20) -> Reply:
        return await self.manage(
            "POST", "/models", timeout, url=file, initial_workers=1, synchronous="true"
        )

    async def post(self, body: bytes, model: str = "m", timeout: float = 15, id: str = "") -> Reply:
        url = f"http://{HOST}:{self.port}/predictions/{model}"
        return await self.call(
            "POST", url, timeout, id, data=body, headers={"Content-Type": "application/json"}
        )

    async def ask(
        self, id: str | None = None, model: str = "m", timeout: float = 15, **job: object
    ) -> Reply:
        id = id or f"r{next(self.ids)}"
        return await self.post(json.dumps({"id": id, **job}).encode(), model, timeout, id)

    async def next_answer(self, seconds: float) -> Reply:
        """Ask until a request succeeds or time is up; return the last reply."""
        deadline = now() + seconds
        while True:
            reply = await self.ask(timeout=max(deadline - now(), 0.1))
            if reply.ok or now() >= deadline:
                return reply
            await asyncio.sleep(0.05)

    @contextlib.asynccontextmanager
    async def load(self, clients: int, **job: Any) -> AsyncIterator[list[Reply]]:
        """Keep clients asking, with no retries. Yields the growing list of replies."""
        replies, running = [], True

        async def client() -> None:
            while running:
                reply = await self.ask(**job)
                replies.append(reply)
                if not reply.ok:
                    await asyncio.sleep(0.1)

        tasks = [asyncio.create_task(client()) for _ in range(clients)]
        try:
            yield replies
            running = False
            await asyncio.gather(*tasks)
        finally:
            for task in tasks:
                task.cancel()
