"""The `target` of an explanation: the class whose score is explained."""

from typing import Any

import torch

from mserve_handlers.errors import PredictionException


def class_target(target: Any, scores: Any) -> Any:
    """The target as Captum takes it, checked against the scores that the model gives."""
    if not isinstance(scores, torch.Tensor):
        raise PredictionException(
            "This model gives no explanations: it is not a torch model with a score for each "
            "class. Its handler needs a get_insights() of its own.",
            400,
        )
    if isinstance(target, list | tuple | torch.Tensor):
        return target
    classes = scores.shape[-1]
    try:
        # A form field arrives as bytes.
        index = int(target)
    except (TypeError, ValueError, OverflowError):
        index = classes
    if not -classes <= index < classes:
        raise PredictionException(
            f"The target must be a class from 0 to {classes - 1}, not {target!r:.40}.", 400
        )
    return index
