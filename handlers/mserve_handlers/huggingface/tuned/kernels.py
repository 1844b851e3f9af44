"""Finds the fastest way to run a linear layer on this processor, and remembers it."""

import hashlib
import logging
import platform
import time
from enum import StrEnum
from pathlib import Path

import platformdirs
import torch
from torch import nn

from mserve_handlers.huggingface.tuned import onednn

logger = logging.getLogger(__name__)

_ROUNDS = 7
# Prepacked weights are private to a worker while a mapped file is shared, so a tie is not enough.
_WORTHWHILE = 0.9
_PROCESSOR_FIELDS = ("model name", "flags", "CPU implementer", "CPU part", "Features")


class Kernel(StrEnum):
    PLAIN = "plain linear layers"
    ONEDNN = "oneDNN linear layers"
    FUSED = "oneDNN linear layers with fused GELU"


def choose_kernel(widening: nn.Linear, activation: nn.Module, can_fuse: bool) -> Kernel:
    """The fastest for a model's widest layer and the activation that follows it."""
    if not onednn.is_available(widening.weight.dtype):
        return Kernel.PLAIN
    record = _record_for(widening, can_fuse)
    try:
        return Kernel(record.read_text().strip())
    except (OSError, ValueError):
        # A record that another worker has only half written also ends here.
        kernel = _fastest(widening, activation, can_fuse)
    try:
        record.parent.mkdir(parents=True, exist_ok=True)
        record.write_text(f"{kernel}\n")
    except OSError as error:
        logger.info("Each start will time the kernels again (%s). Set XDG_CACHE_HOME.", error)
    return kernel


def _record_for(widening: nn.Linear, can_fuse: bool) -> Path:
    lines = Path("/proc/cpuinfo").read_text().splitlines() if platform.system() == "Linux" else []
    processor = sorted({line for line in lines if line.startswith(_PROCESSOR_FIELDS)})
    layer = (widening.weight.shape, widening.weight.dtype, can_fuse)
    facts = (platform.machine(), processor, torch.__version__, layer)
    return (
        platformdirs.user_cache_path("mserve")
        / "kernels"
        / hashlib.sha256(repr(facts).encode()).hexdigest()[:32]
    )


@torch.inference_mode()
def _fastest(widening: nn.Linear, activation: nn.Module, can_fuse: bool) -> Kernel:
    candidates: dict[Kernel, nn.Module] = {
        Kernel.PLAIN: nn.Sequential(widening, activation),
        Kernel.ONEDNN: nn.Sequential(onednn.OneDnnLinear(widening).prepacked(), activation),
    }
    if can_fuse:
        candidates[Kernel.FUSED] = onednn.OneDnnLinear(widening, then_gelu=True).prepacked()
    hidden = torch.randn(1, onednn.TYPICAL_ROWS, widening.in_features, dtype=widening.weight.dtype)

    # Taking turns and keeping each one's best round hides whatever else the machine is doing.
    best_s = dict.fromkeys(candidates, float("inf"))
    for _ in range(_ROUNDS):
        for kernel, candidate in candidates.items():
            started = time.perf_counter()
            candidate(hidden)
            best_s[kernel] = min(best_s[kernel], time.perf_counter() - started)
    best_s[Kernel.PLAIN] *= _WORTHWHILE
    return min(best_s, key=best_s.__getitem__)
