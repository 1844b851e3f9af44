"""How each server is started: one worker, and the peers at their fastest settings."""

import shutil
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path

from benchmarks.yardstick import protocols
from benchmarks.yardstick.peers.work import MODEL
from benchmarks.yardstick.places import HERE, HOST, PEERS, evaluate, free_ports, venv, venv_of
from benchmarks.yardstick.workloads import DELAY_MS, Workload

USER_HANDLER = ["--handler", str(PEERS / "handler.py"), "--extra-files", str(PEERS / "work.py")]


@dataclass(frozen=True)
class Launch:
    command: list[str]
    port: int
    protocol: protocols.Protocol
    env: dict[str, str] = field(default_factory=dict)
    warm_up_s: int = 1


def mserve(folder: Path, load: Workload, source: list[str] = USER_HANDLER) -> Launch:
    start = [_program("mserve", "mserve"), "start"]
    if load.kind == "tensor":
        shutil.copytree(HERE / "models", folder / "store")
        return _from_store(start, folder, load, "all")
    _pack([_program("mserve", "mserve-archive"), *source], folder, load)
    return _from_store(start, folder, load, "m=m.mar")


def mserve_builtin(folder: Path, load: Workload) -> Launch:
    launch = mserve(folder, load, ["--hf-model", MODEL])
    return replace(launch, protocol=replace(launch.protocol, decode=protocols.top_label))


def torchserve(folder: Path, load: Workload) -> Launch:
    _pack([_program("torchserve", "torch-model-archiver"), *USER_HANDLER], folder, load)
    launch = _from_store([_program("torchserve", "torchserve"), "--start"], folder, load, "m=m.mar")
    # The JVM compiles its request path only after thousands of requests.
    return replace(launch, warm_up_s=8) if load.kind == "echo" else launch


def torchserve_quiet(folder: Path, load: Workload) -> Launch:
    """TorchServe at its fastest: no logging at all, and no system metrics."""
    launch = torchserve(folder, load)
    silence = '<Configuration><Loggers><Root level="off"/></Loggers></Configuration>'
    (folder / "log4j2.xml").write_text(silence)
    with (folder / "config.properties").open("a") as properties:
        properties.write("disable_system_metrics=true\n")
    return replace(launch, command=[*launch.command, "--log-config", "log4j2.xml"])


def mosec(folder: Path, load: Workload, script: str = "on_mosec.py") -> Launch:
    [port] = free_ports(1)
    flags = f"--address {HOST} --port {port} --timeout 120000 --log-level error"
    command = [_program("mosec", "python"), str(PEERS / script), *flags.split()]
    return Launch(command, port, protocols.plain("/inference"))


def mosec_onnx(folder: Path, load: Workload) -> Launch:
    launch = mosec(folder, load, "on_mosec_onnx.py")
    _run([*launch.command[:2], "export"], folder)
    return launch


def litserve(folder: Path, load: Workload) -> Launch:
    [port] = free_ports(1)
    command = [_program("litserve", "python"), str(PEERS / "on_litserve.py")]
    return Launch(command, port, protocols.json_text("/predict"), {"WORK_PORT": str(port)})


def triton(folder: Path, load: Workload) -> Launch:
    """Triton's Python backend, from the nvidia-pytriton wheel."""
    home = venv_of("triton")
    libraries = Path(evaluate(home, "sysconfig.get_path('purelib')"))
    wheel = libraries / "pytriton/tritonserver"
    backend = shutil.copytree(wheel / "backends/python", folder / "backends/python")
    python = evaluate(home, "sysconfig.get_python_version()")
    shutil.copy(wheel / "python_backend_stubs" / python / "triton_python_backend_stub", backend)
    prefix = evaluate(home, "sys.base_prefix")
    env = {"LD_LIBRARY_PATH": f"{prefix}/lib:{libraries}/nvidia_pytriton.libs"}
    if load.kind == "tensor":
        shutil.copytree(HERE / "models", folder / "store")
    else:
        _write_triton_model(folder / "store" / load.model, load)
        # The stub needs its own virtualenv's NumPy 1; torch comes from the other peers'.
        env["WORK_LIBRARIES"] = evaluate(venv("PEERS_VENV"), "sysconfig.get_path('purelib')")

    [port] = free_ports(1)
    threads = 8 if load.body_bytes > 100_000 else 4  # The best of 1, 2, 4 and 8, on two cores.
    used, unused = ("grpc", "http") if load.grpc else ("http", "grpc")
    flags = (
        f"--{used}-address {HOST} --{used}-port {port} --allow-{unused} false "
        f"--allow-metrics false --http-thread-count {threads} --model-repository store"
    )
    command = [
        str(wheel / "bin/tritonserver"),
        *flags.split(),
        f"--backend-directory={backend.parent}",
    ]
    protocol = _tensors(load) if load.kind == "tensor" else protocols.binary_text(load.model)
    return Launch(command, port, protocol, env)


SERVERS: dict[str, Callable[[Path, Workload], Launch]] = {
    "mserve": mserve,
    "mserve-builtin": mserve_builtin,
    "torchserve": torchserve,
    "torchserve-quiet": torchserve_quiet,
    "mosec": mosec,
    "mosec-onnx": mosec_onnx,
    "litserve": litserve,
    "triton": triton,
}


def _program(server: str, name: str) -> str:
    return str(venv_of(server) / "bin" / name)


def _run(command: list[str], folder: Path) -> None:
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"`{' '.join(command)}` failed:\n{done.stdout}{done.stderr}")


def _pack(archiver: list[str], folder: Path, load: Workload) -> None:
    (folder / "model-config.yaml").write_text(
        f"minWorkers: 1\nmaxWorkers: 1\nbatchSize: {load.batch}\nmaxBatchDelay: {DELAY_MS}\n"
    )
    (folder / "store").mkdir()
    naming = "--model-name m --version 1.0 --config-file model-config.yaml --export-path store"
    _run([*archiver, *naming.split()], folder)


def _from_store(start: list[str], folder: Path, load: Workload, models: str) -> Launch:
    http, management, metrics, grpc, grpc_management, worker = free_ports(6)
    (folder / "config.properties").write_text(
        f"inference_address=http://{HOST}:{http}\n"
        f"management_address=http://{HOST}:{management}\n"
        f"metrics_address=http://{HOST}:{metrics}\n"
        f"grpc_inference_port={grpc}\ngrpc_management_port={grpc_management}\n"
        f"initial_worker_port={worker}\njob_queue_size=1000\n"
    )
    flags = "--foreground --ncs --disable-token-auth --ts-config config.properties"
    command = [*start, *flags.split(), "--model-store", "store", "--models", models]
    if load.kind == "tensor":
        protocol = _tensors(load)
    elif load.grpc:
        protocol = protocols.grpc_predictions(load.model)
    else:
        protocol = protocols.plain(f"/predictions/{load.model}")
    return Launch(command, grpc if load.grpc else http, protocol)


def _tensors(load: Workload) -> protocols.Protocol:
    return (protocols.grpc_floats if load.grpc else protocols.binary_floats)(load.model)


def _write_triton_model(model: Path, load: Workload) -> None:
    (model / "1").mkdir(parents=True)
    shutil.copy(PEERS / "on_triton.py", model / "1/model.py")
    shutil.copy(PEERS / "work.py", model / "1")
    batching = f"dynamic_batching {{ max_queue_delay_microseconds: {DELAY_MS * 1000} }}"
    (model / "config.pbtxt").write_text(
        f'backend: "python" max_batch_size: {load.batch} {batching if load.batch > 1 else ""}\n'
        'input [{ name: "IN" data_type: TYPE_STRING dims: [1] }]\n'
        'output [{ name: "OUT" data_type: TYPE_STRING dims: [1] }]\n'
        "instance_group [{ kind: KIND_CPU }]\n"
    )
