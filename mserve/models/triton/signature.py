"""What a model takes and gives. Every request is held against it before it is queued."""

import math
from collections.abc import Hashable, Sequence

import msgspec

from mserve.errors import BadRequest
from mserve.wire import Request
from mserve_handlers.triton import messages
from mserve_handlers.triton.config import (
    Config,
    Spec,
    fitted,
    is_decoupled,
    shapes_agree,
    specs,
    steps_of,
)
from mserve_handlers.triton.wiring import label


class Signature:
    def __init__(self, config: Config, *, limits_rows: bool = True) -> None:
        """Without `limits_rows`, a request of over max_batch_size rows runs alone."""
        self.config = config
        self.name: str = config["name"]
        self.platform: str = config["platform"] or config["backend"]
        self.inputs, self.outputs = specs(config, "input"), specs(config, "output")
        self.is_decoupled = is_decoupled(config)
        self.required = {name for name, spec in self.inputs.items() if not spec.optional}
        self.steps = tuple(dict.fromkeys(step["model_name"] for step in steps_of(config)))
        self._max_rows: int = config["max_batch_size"]
        self._limits_rows = limits_rows

    def check(self, request: Request) -> tuple[int, Hashable]:
        """The request's rows, and a key that it shares with those that may join its batch."""
        infer = self._decode(request)
        if self.is_decoupled and not infer.streams:
            raise BadRequest(
                f'Model "{self.name}" is decoupled, so it may give any number of responses. Use '
                "gRPC's ModelStreamInfer or, from a Python model, exec(decoupled=True)."
            )
        shapes = {}
        for tensor in infer.inputs:
            spec, shape = self.inputs.get(tensor.name), tensor.shape
            if spec is None:
                raise self._refusal(f"has no input named {tensor.name!r:.200}")
            if infer.is_step:
                shape = fitted(shape, spec.shape)
            if tensor.datatype != spec.datatype or not _fits(shape, spec.shape):
                given = f"{tensor.datatype:.20} {list(shape)!r:.200}"
                raise self._refusal(f"cannot take {spec.name!r} as {given}")
            item_bytes = messages.ITEM_BYTES[spec.datatype]
            size = math.prod(shape) * item_bytes
            if item_bytes and not tensor.is_json and len(tensor.data) != size:
                raise BadRequest(
                    f"The input {spec.name!r} has {len(tensor.data):,} bytes, but "
                    f"{spec.datatype} {list(shape)} takes {size:,}."
                )
            if spec.name in shapes:
                raise BadRequest(f"The input {spec.name!r} is given twice.")
            shapes[spec.name] = shape
        if not shapes.keys() >= self.required:
            absent = ", ".join(map(repr, sorted(self.required - shapes.keys())))
            raise self._refusal(f"was not given {absent}")
        for output in infer.outputs:
            if output.classes < 0:
                raise BadRequest(f"classification is a count, and cannot be {output.classes}.")
            if output.name not in self.outputs:
                raise BadRequest(
                    f'Model "{self.name}" has no output named {output.name!r:.200}. '
                    f"Its outputs are {_listed(self.outputs)}."
                )
        if not (self._max_rows and shapes):
            return 1, None
        return self._rows(shapes), frozenset((name, shape[1:]) for name, shape in shapes.items())

    def _decode(self, request: Request) -> messages.InferRequest:
        if request.content_type != messages.CONTENT_TYPE:
            raise BadRequest(
                f'Model "{self.name}" takes tensors: {_listed(self.inputs)}. Send them to '
                f"/v2/models/{self.name}/infer, in the Open Inference Protocol. Anywhere else, "
                'send its JSON, as application/json: {"inputs": [{"name", "datatype", "shape", '
                '"data"}]}.'
            )
        try:
            return messages.decode_request(request.body or b"")
        except msgspec.DecodeError as error:
            raise BadRequest(f"The tensors cannot be read: {error}") from error

    def _rows(self, shapes: dict[str, tuple[int, ...]]) -> int:
        counts = {shape[0] for shape in shapes.values()}
        if len(counts) > 1:
            each = ", ".join(f"{name} has {shape[0]}" for name, shape in shapes.items())
            raise BadRequest(f'The inputs of "{self.name}" need equal numbers of rows, but {each}.')
        rows = counts.pop()
        if rows == 0 or (rows > self._max_rows and self._limits_rows):
            raise BadRequest(
                f'Model "{self.name}" takes 1 to {self._max_rows} rows in a request, not {rows}. '
                "That is the max_batch_size of its config.pbtxt."
            )
        return min(rows, self._max_rows)

    def _refusal(self, what: str) -> BadRequest:
        return BadRequest(f'Model "{self.name}" {what}. Its inputs are {_listed(self.inputs)}.')


def _fits(shape: tuple[int, ...], wanted: tuple[int, ...]) -> bool:
    if len(shape) != len(wanted):
        return False
    for size, limit in zip(shape, wanted):  # noqa: B905 - `strict` would double the cost.
        if size < 0 or (size != limit and limit != -1):
            return False
    return True


def _listed(tensors: dict[str, Spec]) -> str:
    return ", ".join(map(str, tensors.values())) or "none"


def _connects(one: tuple[int, ...], other: tuple[int, ...]) -> bool:
    shorter, longer = sorted((one, other), key=len)
    return shapes_agree(fitted(shorter, longer), longer)


def step_fault(ensemble: Signature, callees: Sequence[Signature | None]) -> str:
    """Where an ensemble disagrees with the models of its steps, which are given in their order."""
    # Each of the ensemble's tensors, as everything that makes or takes it sees it.
    views: dict[str, list[tuple[str, Spec]]] = {}
    for name, spec in (*ensemble.inputs.items(), *ensemble.outputs.items()):
        views.setdefault(name, []).append(("the ensemble", spec))
    for number, (step, callee) in enumerate(
        zip(steps_of(ensemble.config), callees, strict=True), 1
    ):
        who = label(number, step)
        if callee is None:
            return f"In {who}, the model has a TorchServe handler, and takes no tensors."
        if callee.is_decoupled:
            return f"In {who}, the model is decoupled. Call it from a Python model instead."
        for side, known in (("input", callee.inputs), ("output", callee.outputs)):
            for own, shared in step[f"{side}_map"].items():
                if own not in known:
                    return (
                        f"The {side}_map of {who} has the key {own!r}, but that model's {side}s "
                        f"are {_listed(known)}."
                    )
                views.setdefault(shared, []).append((who, known[own]))
        if absent := sorted(callee.required - step["input_map"].keys()):
            return f"The input_map of {who} gives nothing for {absent[0]!r}."
    for name, ((first, one), *others) in views.items():
        for second, other in others:
            if one.datatype != other.datatype or not _connects(one.shape, other.shape):
                return f"The tensor {name!r} is {one} to {first}, but {other} to {second}."
    return ""
