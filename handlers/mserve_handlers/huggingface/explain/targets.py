"""What a request asks to have explained, and with how many steps."""

import reprlib
from collections.abc import Sequence
from typing import Any, NamedTuple

from mserve_handlers.huggingface.bodies import BadInput, Payload
from mserve_handlers.huggingface.settings import Settings

_MAX_STEPS = 1000


class Ask(NamedTuple):
    inputs: Any
    # None stands for the prediction.
    target: Any
    steps: int
    settings: Settings


def read_ask(payload: Payload, settings: Settings, *allowed: str) -> Ask:
    """`allowed` are the parameters of a prediction that an explanation takes too."""
    parameters = dict(payload.parameters)
    target, steps = parameters.pop("target", None), parameters.pop("steps", None)
    settings = Payload(None, parameters).apply_parameters(settings, (*allowed, "target", "steps"))
    most = max(_MAX_STEPS, settings.explain_steps)
    if steps is not None and not (type(steps) is int and 1 <= steps <= most):
        raise BadInput(f"steps is {reprlib.repr(steps)}, but must be from 1 to {most}.")
    return Ask(payload.inputs, target, steps or settings.explain_steps, settings)


def label_index(target: Any, labels: Sequence[str]) -> int | None:
    """The class that `target` gives by its name or its number."""
    if target is None:
        return None
    if type(target) is int and 0 <= target < len(labels):
        return target
    if isinstance(target, str):
        if target in labels:
            return labels.index(target)
        alike = [i for i, label in enumerate(labels) if label.lower() == target.strip().lower()]
        if len(alike) == 1:
            return alike[0]
    shown = ", ".join(map(repr, labels[:12])) + (", ..." if len(labels) > 12 else "")
    raise BadInput(
        f"The target {reprlib.repr(target)} is not a label. "
        f"Give a number from 0 to {len(labels) - 1}, or one of {shown}."
    )


def position(value: Any, count: int, name: str) -> int:
    if type(value) is not int or not 0 <= value < count:
        raise BadInput(f"{name} is {reprlib.repr(value)}, but must be from 0 to {count - 1}.")
    return value
