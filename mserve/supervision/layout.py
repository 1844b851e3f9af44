"""Fits a worker's `Load` message to the devices and cores that it has been given."""

import contextlib
from collections.abc import Sequence
from pathlib import Path

import msgspec

from mserve import wire
from mserve.config.model_settings import ModelSettings
from mserve.config.torchrun import Torchrun


def laid_out(
    load: wire.Load,
    settings: ModelSettings,
    gpu_ids: Sequence[int],
    gpu_names: Sequence[str],
    threads: int,
) -> wire.Load:
    load = msgspec.structs.replace(
        load, gpu_id=next(iter(gpu_ids), None), threads=threads, overlap=settings.overlap_steps
    )
    if settings.parallel_type == "none":
        return load
    # It sees its own devices alone, numbered from 0.
    count = settings.devices_per_worker
    visible = ",".join(gpu_names[gpu_id] for gpu_id in gpu_ids)
    load.gpu_id = 0 if gpu_ids else None
    load.environment = {"CUDA_VISIBLE_DEVICES": visible, "LOCAL_WORLD_SIZE": str(count)}
    if settings.parallel_type != "custom":
        torchrun = settings.torchrun or Torchrun()
        load.environment["OMP_NUM_THREADS"] = str(torchrun.threads or max(1, threads // count))
        arguments = [
            f"--nproc-per-node={count}",
            f"--rdzv-backend={torchrun.rendezvous_backend}",
            f"--rdzv-endpoint={torchrun.rendezvous_endpoint}",
            "--local-addr=127.0.0.1",
            "--max-restarts=0",
        ]
        load.ranks = wire.Ranks(count, settings.parallel_type != "pp", arguments)
    return load


def weights_bytes(model_dir: Path) -> int:
    """A first guess at a worker's memory, for use until one has been measured."""
    total = 0
    with contextlib.suppress(OSError):  # A folder that is served in place may be changing.
        for file in filter(Path.is_file, model_dir.rglob("*")):
            total += file.stat().st_size
    return total
