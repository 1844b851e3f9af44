"""Which GPUs a model may use, and which one its next worker gets."""

from collections.abc import Sequence

from mserve.config.model_settings import ModelSettings
from mserve.errors import ConfigError


def allowed_gpus(settings: ModelSettings, gpu_count: int) -> tuple[int, ...]:
    """Empty means the CPU. Ids count the visible devices, as CUDA does."""
    if settings.device_type == "cpu" or not gpu_count:
        return ()
    if absent := [gpu for gpu in settings.device_ids if gpu >= gpu_count]:
        raise ConfigError(
            f"deviceIds names GPU {absent[0]}, but only GPUs 0 to {gpu_count - 1} are usable. "
            "Check CUDA_VISIBLE_DEVICES and number_of_gpu."
        )
    return settings.device_ids or tuple(range(gpu_count))


def place(allowed: Sequence[int], own: Sequence[int], everyone: Sequence[int]) -> int | None:
    """Spread a model's own workers first, and all workers second."""
    return min(allowed, key=lambda gpu: (own.count(gpu), everyone.count(gpu)), default=None)
