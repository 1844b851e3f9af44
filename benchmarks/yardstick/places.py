"""Where the programs, the handlers and free ports are found."""

import functools
import os
import socket
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent
PEERS = HERE / "peers"
HOST = "127.0.0.1"
OWN_VENV = Path(sys.prefix)


def venv(variable: str) -> Path:
    path = Path(os.environ.get(variable, "")).absolute()
    if variable not in os.environ or not (path / "bin/python").exists():
        sys.exit(f"{variable} must name a virtualenv. benchmarks/README.md says how to make it.")
    return path


def venv_of(server: str) -> Path:
    if server.startswith("mserve"):
        return OWN_VENV
    return venv("TRITON_VENV" if server == "triton" else "PEERS_VENV")


@functools.cache
def evaluate(home: Path, expression: str) -> str:
    """What an expression is worth in a virtualenv's own Python."""
    program = f"import importlib.metadata, sys, sysconfig; print({expression})"
    return subprocess.check_output([home / "bin/python", "-c", program], text=True).strip()


def free_ports(count: int) -> list[int]:
    # Held open together, so that no two are the same.
    probes = [socket.create_server((HOST, 0)) for _ in range(count)]
    ports = [probe.getsockname()[1] for probe in probes]
    for probe in probes:
        probe.close()
    return ports
