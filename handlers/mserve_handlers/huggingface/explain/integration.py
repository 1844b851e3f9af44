"""Captum's integrated gradients, a chunk of steps at a time."""

from collections.abc import Callable, Generator
from typing import NamedTuple, TypeVar

import torch
from captum.attr import IntegratedGradients
from captum.attr._utils.approximation_methods import approximation_parameters
from torch import Tensor

_Result = TypeVar("_Result")
# Predictions run at each yield, so no hook or gradient mode may be held across one.
Work = Generator[None, None, _Result]


class Attribution(NamedTuple):
    # Shaped like the input, without its batch dimension.
    values: Tensor
    output: float
    baseline_output: float

    @property
    def delta(self) -> float:
        """Captum's convergence delta: the attributions' sum, less the change that they explain."""
        return self.values.sum().item() - (self.output - self.baseline_output)

    def summary(self) -> dict[str, float]:
        return {"logit": self.output, "baseline_logit": self.baseline_output, "delta": self.delta}


def integrate(
    score: Callable[[Tensor], Tensor], point: Tensor, baseline: Tensor, steps: int, per_chunk: int
) -> Work[Attribution]:
    """Attribute `score`, one number for each row of a batch, along the line from `baseline`."""
    method = IntegratedGradients(score)
    weights, positions = (rule(steps) for rule in approximation_parameters("gausslegendre"))
    total = torch.zeros_like(point)
    for start in range(0, steps, per_chunk):
        yield
        chunk = weights[start : start + per_chunk], positions[start : start + per_chunk]
        # Captum's own internal_batch_size makes this same call, but in a loop that cannot pause.
        (part,) = method._attribute(
            (point,), (baseline,), n_steps=len(chunk[0]), step_sizes_and_alphas=chunk
        )
        total += part.detach()
    yield
    with torch.no_grad():
        return Attribution(total[0].cpu(), score(point).item(), score(baseline).item())
