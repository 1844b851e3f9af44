"""The figures of a run, and the file that keeps them."""

import statistics
from pathlib import Path

import msgspec

from benchmarks.yardstick.workloads import OURS, WORKLOADS

# A faster arithmetic may move one borderline sentence in forty.
RIGHT_TOLERANCE = 0.03


class Figures(msgspec.Struct):
    rps_by_round: list[float]
    p50_ms: float
    p99_ms: float
    errors: int
    right: float
    ready_s: float
    pss_mb: int

    @property
    def rps(self) -> float:
        return statistics.median(self.rps_by_round)


class Result(msgspec.Struct):
    hardware: str
    versions: list[str]
    seconds: int
    texts: str | None
    servers: dict[str, Figures]

    def ratio(self, server: str) -> float | None:
        """Its rate as a multiple of the best peer's, if a peer answered."""
        peers = (figures.rps for name, figures in self.servers.items() if name not in OURS)
        best = max(peers, default=0)
        return self.servers[server].rps / best if best else None

    def sound(self, server: str) -> bool:
        """It answered, with no errors, and as rightly as any other."""
        own, best = self.servers[server], max(f.right for f in self.servers.values())
        return own.rps > 0 and not own.errors and own.right >= max(best - RIGHT_TOLERANCE, 0.5)


def update(file: Path, fresh: dict[str, Result]) -> dict[str, Result]:
    """Replace whole workloads, since a ratio means something only within one run."""
    kept = msgspec.json.decode(file.read_bytes(), type=dict[str, Result]) if file.exists() else {}
    merged = kept | fresh
    results = {name: merged[name] for name in WORKLOADS if name in merged}
    file.write_bytes(msgspec.json.format(msgspec.json.encode(results)) + b"\n")
    return results
