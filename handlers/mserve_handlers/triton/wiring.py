"""How the steps of an ensemble connect."""

from mserve_handlers.errors import HandlerError
from mserve_handlers.graph import Graph
from mserve_handlers.triton.config import Config, steps_of


def label(number: int, step: Config) -> str:
    return f"step {number} ({step['model_name']})"


def step_graph(config: Config) -> tuple[dict[str, Config], Graph]:
    """The steps by label, and what each waits for. Raises HandlerError if they do not connect."""
    steps = {label(number, step): step for number, step in enumerate(steps_of(config), 1)}
    if not steps:
        raise HandlerError("An ensemble needs at least one step in ensemble_scheduling.")
    makers: dict[str, str | None] = dict.fromkeys(entry["name"] for entry in config["input"])
    for name, step in steps.items():
        if not step["model_name"]:
            raise HandlerError(f"In ensemble_scheduling, {name} has no model_name.")
        for tensor in step["output_map"].values():
            if tensor in makers:
                raise HandlerError(
                    f"{tensor!r} comes from both {makers[tensor] or 'the request'} and {name}. "
                    "Give one of them another name."
                )
            makers[tensor] = name

    needs = {f"The input_map of {name}": step["input_map"].values() for name, step in steps.items()}
    for who, tensors in {**needs, "The output list": [o["name"] for o in config["output"]]}.items():
        if absent := [tensor for tensor in tensors if tensor not in makers]:
            raise HandlerError(
                f"{who} names {absent[0]!r}, which is neither an input of the ensemble nor a value "
                f"in any output_map. Those are: {', '.join(makers)}."
            )
    parents = {
        name: sorted({maker for tensor in step["input_map"].values() if (maker := makers[tensor])})
        for name, step in steps.items()
    }
    try:
        return steps, Graph(parents)
    except ValueError as error:
        raise HandlerError(str(error)) from None
