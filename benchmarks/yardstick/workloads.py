"""What is measured, and on which servers unless others are asked for."""

from dataclasses import dataclass
from typing import Literal

DELAY_MS = 5
OURS = ("mserve", "mserve-builtin")


@dataclass(frozen=True)
class Workload:
    summary: str
    kind: Literal["echo", "sentiment", "tensor"]
    peers: tuple[str, ...]
    batch: int = 1
    clients: int = 64
    body_bytes: int = 100
    model: str = "m"
    grpc: bool = False

    @property
    def servers(self) -> tuple[str, ...]:
        return (*(OURS if self.kind == "sentiment" else OURS[:1]), *self.peers)

    @property
    def seconds(self) -> int:
        return 6 if self.kind == "sentiment" else 3

    def runs_on(self, server: str) -> bool:
        if self.kind == "tensor":
            return server in ("mserve", "triton")
        if self.grpc:
            return server in ("mserve", "torchserve", "torchserve-quiet")
        return self.kind == "sentiment" or server not in ("mserve-builtin", "mosec-onnx")


WORKLOADS = {
    "echo": Workload("100 bytes, no batching", "echo", ("triton", "torchserve-quiet")),
    "echo-batched": Workload(
        "100 bytes, batches of 32", "echo", ("mosec", "torchserve-quiet"), batch=32
    ),
    "echo-1mb": Workload(
        "1 MB bodies", "echo", ("mosec", "torchserve-quiet"), clients=8, body_bytes=1 << 20
    ),
    "echo-alone": Workload("one caller, batching on", "echo", ("litserve",), batch=32, clients=1),
    "sentiment": Workload(
        "DistilBERT, batches of 32",
        "sentiment",
        ("mosec", "mosec-onnx", "torchserve-quiet"),
        batch=32,
    ),
    "sentiment-alone": Workload(
        "DistilBERT, one caller", "sentiment", ("triton", "mosec-onnx"), batch=32, clients=1
    ),
    "tensor-small": Workload(
        "16 floats each way", "tensor", ("triton",), body_bytes=64, model="doubler"
    ),
    "tensor-600kb": Workload(
        "600 kB each way",
        "tensor",
        ("triton",),
        clients=8,
        body_bytes=3 * 224 * 224 * 4,
        model="doubler",
    ),
    "tensor-bls": Workload(
        "one model calls another", "tensor", ("triton",), body_bytes=64, model="relay"
    ),
    "grpc-tensor": Workload(
        "16 floats each way", "tensor", ("triton",), body_bytes=64, model="doubler", grpc=True
    ),
    "grpc-echo": Workload("100 bytes, no batching", "echo", ("torchserve-quiet",), grpc=True),
}
