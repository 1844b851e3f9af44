"""Serves Triton model repositories, and reaches them only through tritonclient and plain HTTP."""

import contextlib
import os
import queue
import random
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path

import pytest
import requests
import tritonclient.grpc
import tritonclient.http
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

from tests.support.server import PATIENCE_S, eventually, together

MODELS = Path(__file__).resolve().parent / "models"
PRODUCT = os.environ.get("SERVER", "mserve")
CALLER_FAULTS = {"INVALID_ARGUMENT", "NOT_FOUND"}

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


def mserve(server, repository, models):
    program = shutil.which("mserve", path=Path(sys.executable).parent) or shutil.which("mserve")
    if not program:
        pytest.exit("mserve is not on PATH (SERVER=mserve)", 2)
    (server.home / "config.properties").write_text(
        f"inference_address=http://{server.http_address}\n"
        f"management_address=http://127.0.0.1:{free_port()}\n"
        f"metrics_address=http://127.0.0.1:{free_port()}\n"
        f"grpc_inference_port={server.grpc_port}\n"
        f"grpc_management_port={free_port()}\n"
    )
    flags = "start --foreground --ncs --disable-token-auth --enable-model-api"
    return [
        Path(program).absolute(),
        *flags.split(),
        "--model-store",
        repository,
        "--models",
        *(models or ["all"]),
    ], {}


def triton(server, repository, models):
    """Triton and its Python backend, from the nvidia-pytriton wheel in TRITON_VENV."""
    venv = Path(os.environ.get("TRITON_VENV", "")).absolute()
    wheel = next(venv.glob("lib/python*/site-packages/pytriton/tritonserver"), None)
    if not wheel:
        pytest.exit(
            "TRITON_VENV must name a virtualenv that has nvidia-pytriton (SERVER=triton)", 2
        )
    ask = "import sys; print('%d.%d' % sys.version_info[:2], sys.base_prefix)"
    version, prefix = (
        subprocess.check_output([venv / "bin/python", "-Bc", ask], text=True).strip().split(" ", 1)
    )
    backend = shutil.copytree(wheel / "backends/python", server.home / "backends/python")
    shutil.copy(wheel / "python_backend_stubs" / version / "triton_python_backend_stub", backend)
    flags = (
        f"--http-address 127.0.0.1 --http-port {server.http_port} --grpc-address 127.0.0.1 "
        f"--grpc-port {server.grpc_port} --allow-metrics false "
        "--model-control-mode explicit --exit-on-error false"
    )
    argv = [
        wheel / "bin/tritonserver",
        "--model-repository",
        repository,
        "--backend-directory",
        backend.parent,
    ]
    # The backend needs its own virtualenv's NumPy 1, which it finds through PATH.
    env = {
        "PATH": f"{venv}/bin:{os.environ['PATH']}",
        "LD_LIBRARY_PATH": f"{prefix}/lib:{wheel.parent.parent}/nvidia_pytriton.libs",
    }
    return [*argv, *flags.split(), *(f"--load-model={name}" for name in models or ["*"])], env


LAUNCHERS = {"mserve": mserve, "triton": triton}


class Client:
    """tritonclient over one protocol. Each call connects anew, so threads may share this."""

    def __init__(self, protocol, address):
        self.protocol, self.address = protocol, address
        self.api = getattr(tritonclient, protocol)

    def connect(self):
        return self.api.InferenceServerClient(self.address)

    def call(self, method, *args, **options):
        if self.protocol == "grpc":
            options["client_timeout"] = PATIENCE_S
        with self.connect() as connection:
            return getattr(connection, method)(*args, **options)

    def json(self, method, *args, **options):
        """Like call(), with a gRPC message as a dict. Its 64-bit numbers become strings."""
        return self.call(
            method, *args, **options, **({"as_json": True} if self.protocol == "grpc" else {})
        )

    def inputs(self, arrays):
        made = [
            self.api.InferInput(name, list(a.shape), np_to_triton_dtype(a.dtype))
            for name, a in arrays.items()
        ]
        for tensor, array in zip(made, arrays.values(), strict=True):
            tensor.set_data_from_numpy(array)
        return made

    def infer(self, model, arrays, outputs=None, **options):
        wanted = [self.api.InferRequestedOutput(name) for name in outputs] if outputs else None
        return self.call("infer", model, self.inputs(arrays), outputs=wanted, **options)

    def header(self, result):
        """The reply without its tensor data, as a dict."""
        return (
            result.get_response(as_json=True) if self.protocol == "grpc" else result.get_response()
        )

    def failure(self, model, arrays, **options):
        """Infer, insist that it fails, and return (whose fault, message)."""
        with pytest.raises(InferenceServerException) as caught:
            self.infer(model, arrays, **options)
        status = str(caught.value.status()).removeprefix("StatusCode.")
        assert status != "DEADLINE_EXCEEDED", "the server never answered"
        return "caller" if status in CALLER_FAULTS or status.startswith(
            "4"
        ) else "server", caught.value.message()

    def index(self):
        found = self.json("get_model_repository_index")
        return found.get("models", []) if self.protocol == "grpc" else found

    def states(self, model):
        return [row.get("state") for row in self.index() if row["name"] == model]


class Stream:
    """One gRPC ModelStreamInfer call."""

    def __init__(self, client):
        self.client, self.connection, self.replies = client, client.connect(), queue.Queue()

    def __enter__(self):
        self.connection.start_stream(lambda result, error: self.replies.put((result, error)))
        return self

    def __exit__(self, *_):
        self.connection.stop_stream(cancel_requests=True)
        self.connection.close()

    def send(self, model, arrays, **options):
        self.connection.async_stream_infer(model, self.client.inputs(arrays), **options)

    def receive(self):
        """The next result; an error on the stream is raised."""
        result, error = self.replies.get(timeout=PATIENCE_S)
        if error:
            raise error
        return result

    @staticmethod
    def is_final(result):
        return result.get_response().parameters["triton_final_response"].bool_param


class Server:
    def __init__(self, home, repository, models):
        if PRODUCT not in LAUNCHERS:
            pytest.exit(f"SERVER must be one of {sorted(LAUNCHERS)}, not {PRODUCT!r}", 2)
        self.home, self.repository = home, (home / repository).resolve()
        self.http_port, self.grpc_port = free_port(), free_port()
        self.http_address = f"127.0.0.1:{self.http_port}"
        self.http = Client("http", self.http_address)
        self.grpc = Client("grpc", f"127.0.0.1:{self.grpc_port}")
        (home / "tmp").mkdir()
        argv, extra = LAUNCHERS[PRODUCT](self, str(repository), list(models))
        env = {k: v for k, v in os.environ.items() if not k.startswith(("TS_", "MSERVE_"))}
        env |= dict.fromkeys(("TMPDIR", "TEMP", "TMP", "XDG_RUNTIME_DIR"), str(home / "tmp"))
        env |= {"OMP_NUM_THREADS": "1", **extra}
        with (home / "console.log").open("wb") as log:
            self.process = subprocess.Popen(
                argv,
                cwd=home,
                env=env,
                start_new_session=True,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=subprocess.STDOUT,
            )

    def request(self, method, path, **options):
        with requests.Session() as session:
            session.trust_env = False
            return session.request(
                method, f"http://{self.http_address}{path}", timeout=PATIENCE_S, **options
            )

    def get(self, path, **options):
        return self.request("GET", path, **options)

    def post(self, path, **options):
        return self.request("POST", path, **options)

    def stream(self):
        return Stream(self.grpc)

    def console(self):
        return (self.home / "console.log").read_text(errors="replace")[-4000:]

    def wait_ready(self, models):
        def ready():
            assert self.process.poll() is None, "the server exited"
            with contextlib.suppress(OSError):
                socket.create_connection(("127.0.0.1", self.grpc_port)).close()
                paths = ["/v2/health/live", *(f"/v2/models/{name}/ready" for name in models)]
                return all(self.get(path).status_code == 200 for path in paths)

        try:
            eventually(ready)
        except AssertionError as error:
            raise AssertionError(f"waiting for {models}: {error}\n{self.console()}") from None

    def stop(self):
        """SIGTERM to the server alone, as a container runtime sends it."""
        self.process.terminate()
        return self.process.wait(PATIENCE_S)

    def close(self):
        """Stop, then end whatever is left of the process group made for this server."""
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.stop()
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()


class Lab:
    """A scratch folder, and the servers started in it."""

    eventually = staticmethod(eventually)
    together = staticmethod(together)

    def __init__(self):
        # A short path: worker sockets live under it, and socket paths are limited in length.
        self.root = Path(tempfile.mkdtemp(prefix="triton")).resolve()
        self.servers = []

    def folder(self):
        return Path(tempfile.mkdtemp(prefix="", dir=self.root))

    def repository(self, *names, files=None, source=MODELS):
        """A fresh repository: copies of the named fixtures, plus {relative path: text or bytes}."""
        folder = self.folder()
        for name in names:
            shutil.copytree(source / name, folder / name, copy_function=shutil.copyfile)
        for name, content in (files or {}).items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(
                content if isinstance(content, bytes) else textwrap.dedent(content).encode()
            )
        return folder

    def serve(self, repository, models=(), ready=None, home=None):
        """Serve `models` (all by default) from `home`, and wait for `ready` (by default, those)."""
        server = Server(home or self.folder(), repository, models)
        self.servers.append(server)
        server.wait_ready(
            ready or models or [path.name for path in server.repository.iterdir() if path.is_dir()]
        )
        return server

    def close(self):
        for server in self.servers:
            server.close()
        if os.environ.get("COMPATIBILITY_KEEP"):
            print(f"\nkept {self.root}")
        else:
            shutil.rmtree(self.root, ignore_errors=True)


@contextlib.contextmanager
def serving_all(source):
    with contextlib.closing(Lab()) as lab:
        yield lab.serve(lab.repository(*(path.name for path in source.iterdir()), source=source))


@pytest.fixture
def lab():
    with contextlib.closing(Lab()) as lab:
        yield lab


@pytest.fixture(scope="session")
def server():
    """The shared server, with a copy of models/. Tests leave it as they found it."""
    with serving_all(MODELS) as server:
        yield server


@pytest.fixture(params=["http", "grpc"])
def protocol(request):
    return request.param


@pytest.fixture
def client(server, protocol):
    return getattr(server, protocol)
