"""Compiles protos/ into the descriptor set that the server loads. It needs grpcio-tools."""

import subprocess
import sys
from pathlib import Path

PROTOS = Path(__file__).with_name("protos")
COMPILED = PROTOS / "compiled.binpb"


def compile_to(output: Path) -> None:
    sources = sorted(str(file.relative_to(PROTOS)) for file in PROTOS.rglob("*.proto"))
    command = [sys.executable, "-m", "grpc_tools.protoc", f"--proto_path={PROTOS}"]
    subprocess.run([*command, f"--descriptor_set_out={output}", *sources], check=True)


if __name__ == "__main__":
    compile_to(COMPILED)
