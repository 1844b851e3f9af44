"""Which GPUs a model may use, and which ones its next worker gets."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from mserve.config.model_settings import ModelSettings
from mserve.errors import ConfigError


class Device(NamedTuple):
    id: int
    free_bytes: int  # Less what the workers that are still loading are about to take.
    workers: int = 0
    own_workers: int = 0  # Those of the model that is being placed.


def allowed_gpus(settings: ModelSettings, gpu_count: int) -> tuple[int, ...]:
    """Empty means the CPU."""
    if settings.device_type == "cpu" or not gpu_count:
        return ()
    if absent := [gpu for gpu in settings.device_ids if gpu >= gpu_count]:
        raise ConfigError(
            f"deviceIds names GPU {absent[0]}, but only GPUs 0 to {gpu_count - 1} are usable. "
            "Check CUDA_VISIBLE_DEVICES and number_of_gpu."
        )
    allowed = settings.device_ids or tuple(range(gpu_count))
    if len(allowed) < settings.devices_per_worker:
        raise ConfigError(
            f"Each worker needs {settings.devices_per_worker} GPUs, but {len(allowed)} can be "
            "used. Lower parallelLevel or nproc-per-node, or widen deviceIds."
        )
    return allowed


def place(devices: Iterable[Device], count: int, needs_bytes: int) -> Sequence[int]:
    """Choose `count` devices, for a worker that will take `needs_bytes` on each."""

    def rank(device: Device) -> tuple[int, ...]:
        if device.free_bytes < needs_bytes:  # The estimate may be wrong, so try the roomiest.
            return (1, -device.free_bytes)
        # Two workers of one model are busy at the same moments, so they are parted first.
        return (0, device.own_workers, device.workers, -device.free_bytes)

    return sorted(device.id for device in sorted(devices, key=rank)[:count])
