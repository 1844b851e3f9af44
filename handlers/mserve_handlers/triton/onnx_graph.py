"""Completes a config from an ONNX graph, and finds where the two disagree."""

import copy
import re
from typing import Any

from mserve_handlers.errors import HandlerError
from mserve_handlers.triton.config import Config, config_type_of, shapes_agree, specs
from mserve_handlers.triton.messages import ITEM_BYTES

DEFAULT_MAX_BATCH_SIZE = 32

_RENAMED = {"FLOAT16": "FP16", "FLOAT": "FP32", "DOUBLE": "FP64", "STRING": "BYTES"}
# A free first dimension may as well be time, along which requests must never be joined.
_BATCH_DIMENSION = re.compile(r".*batch.*|b|n|bs|rows", re.IGNORECASE)


def completed(written: Config, session: Any) -> Config:
    """Raises HandlerError if the config cannot describe this graph."""
    config = copy.deepcopy(written)
    graph = {"input": session.get_inputs(), "output": session.get_outputs()}
    if not (config["input"] or config["output"] or config["max_batch_size"]) and _batches(graph):
        config["max_batch_size"] = DEFAULT_MAX_BATCH_SIZE
    for side, nodes in graph.items():
        if not config[side]:
            sendable = [node for node in nodes if side == "input" or _datatype(node) in ITEM_BYTES]
            config[side] = [{"name": node.name} for node in sendable]
        # A weight that a request may replace counts as an input, though it need not be given.
        spare = session.get_overridable_initializers() if side == "input" else []
        by_name = {node.name: node for node in (*nodes, *spare)}
        for entry in config[side]:
            if entry["name"] not in by_name:
                raise HandlerError(
                    f"config.pbtxt has the {side} {entry['name']!r}, but the ONNX file's {side}s "
                    f"are {', '.join(map(_described, nodes))}."
                )
            _complete(entry, by_name[entry["name"]], bool(config["max_batch_size"]))
        _compare(config, side, by_name)
    listed = {entry["name"] for entry in config["input"]}
    if absent := [node for node in graph["input"] if node.name not in listed]:
        raise HandlerError(
            f"The ONNX file also needs {', '.join(map(_described, absent))}. Add that to the "
            "inputs in config.pbtxt, or leave them all out to have them read from the file."
        )
    return config


def _batches(graph: dict[str, list[Any]]) -> bool:
    """Whether one batch dimension leads every tensor. A detector's output has rows of its own."""
    shapes = [node.shape for nodes in graph.values() for node in nodes]
    batch = str(shapes[0][0]) if shapes and shapes[0] else ""
    is_named = bool(_BATCH_DIMENSION.fullmatch(batch))
    return is_named and all(shape[:1] == [batch] and batch not in shape[1:] for shape in shapes)


def _complete(entry: Config, node: Any, is_batched: bool) -> None:
    if _datatype(node) not in ITEM_BYTES:
        raise HandlerError(f"{node.name!r} is a {node.type}, which mserve cannot send or receive.")
    if entry.get("data_type", "TYPE_INVALID") == "TYPE_INVALID":
        entry["data_type"] = config_type_of(_datatype(node))
    if not entry.get("dims"):
        entry["dims"] = list(_shape(node)[is_batched:])
    if not entry["dims"]:  # A config has no scalars.
        entry |= {"dims": [1], "reshape": {"shape": []}}


def _compare(config: Config, side: str, nodes: dict[str, Any]) -> None:
    rows = config["max_batch_size"]
    for name, spec in specs(config, side).items():
        shape = _shape(node := nodes[name])
        # onnxruntime gives no shape both for a scalar and for a tensor of unknown rank.
        fits = not shape or shapes_agree(spec.inner_shape, shape)
        if spec.datatype != _datatype(node) or not fits:
            why = " With max_batch_size above 0, dims leaves out the first dimension."
            raise HandlerError(
                f"config.pbtxt makes the {side} {spec}, but the ONNX file has {_described(node)}."
                + why * bool(rows and not fits)
            )
        if side == "input" and rows > 1 and shape and shape[0] != -1:
            raise HandlerError(
                f"max_batch_size is {rows}, but the ONNX file's {_described(node)} has a fixed "
                "first dimension. Set max_batch_size to 0, or export with a dynamic batch axis."
            )


def _datatype(node: Any) -> str:
    element = str(node.type).removeprefix("tensor(").removesuffix(")").upper()
    return _RENAMED.get(element, element)


def _shape(node: Any) -> tuple[int, ...]:
    return tuple(size if isinstance(size, int) and size > 0 else -1 for size in node.shape)


def _described(node: Any) -> str:
    return f"{node.name} ({_datatype(node)} {list(_shape(node))})"
