"""The `torchrun` section of model-config.yaml."""

from dataclasses import dataclass

from mserve.config import kinds

# TorchServe parses these and then uses none of them.
_UNUSED = ("rdzv-conf", "monitor-interval", "node-rank", "max-restarts")


@dataclass(frozen=True)
class Torchrun:
    processes: int = 0
    threads: int = 0
    rendezvous_backend: str = "c10d"
    rendezvous_endpoint: str = "127.0.0.1:0"


def _parse(section: object) -> Torchrun:
    if not isinstance(section, dict):
        raise ValueError
    keys = {str(key).strip().lower().replace("_", "-"): value for key, value in section.items()}
    if str(keys.pop("nnodes", 1)).strip() != "1":
        raise ValueError("A worker runs on one machine, so nnodes must be 1.")
    count = kinds.integer(0, 1024).parse
    torchrun = Torchrun(
        count(keys.pop("nproc-per-node", 0)),
        count(keys.pop("omp-number-threads", 0)),
        kinds.TOKEN.parse(keys.pop("rdzv-backend", None) or Torchrun.rendezvous_backend),
        kinds.TOKEN.parse(keys.pop("rdzv-endpoint", None) or Torchrun.rendezvous_endpoint),
    )
    if unknown := sorted(keys.keys() - set(_UNUSED)):
        raise ValueError(f"It has no key {unknown[0]!r}.")
    return torchrun


TORCHRUN = kinds.Kind("keys such as `nproc-per-node: 2`", _parse)
