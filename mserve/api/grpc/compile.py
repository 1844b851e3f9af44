"""Compiles protos/ into the descriptor set that the server loads. It needs grpcio-tools."""

import subprocess
import sys
import tempfile
from pathlib import Path

from google.protobuf.descriptor_pb2 import FileDescriptorSet

from mserve.models.triton.schema import ModelConfig

PROTOS = Path(__file__).with_name("protos")
COMPILED = PROTOS / "compiled.binpb"


def compile_to(output: Path) -> None:
    sources = sorted(str(file.relative_to(PROTOS)) for file in PROTOS.rglob("*.proto"))
    command = [sys.executable, "-m", "grpc_tools.protoc", f"--proto_path={PROTOS}"]
    imported = FileDescriptorSet()
    imported.file.add().ParseFromString(ModelConfig.DESCRIPTOR.file.serialized_pb)
    with tempfile.NamedTemporaryFile(buffering=0) as file:
        file.write(imported.SerializeToString())
        command += [f"--descriptor_set_in={file.name}", f"--descriptor_set_out={output}"]
        subprocess.run([*command, *sources], check=True)


if __name__ == "__main__":
    compile_to(COMPILED)
