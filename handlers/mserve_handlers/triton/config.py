"""A model's configuration, in the JSON form that Triton gives to models and to clients."""

from pathlib import Path
from typing import Any, NamedTuple

import msgspec

Config = dict[str, Any]

PYTHON, ONNX, TORCHSCRIPT, ENSEMBLE = "python", "onnxruntime", "pytorch", "ensemble"


class Manifest(msgspec.Struct):
    """What a worker is told about the model that it is to load."""

    config: Config
    version: str
    version_folder: str
    working_folder: str
    labels: dict[str, list[str]] = {}  # By output.

    @property
    def file(self) -> Path:
        return Path(self.version_folder, self.config["default_model_filename"])


class Spec(NamedTuple):
    """An input or output. Its shapes include the batch dimension, and -1 is any size."""

    name: str
    datatype: str
    shape: tuple[int, ...]
    inner_shape: tuple[int, ...]  # As the model itself has it, which `reshape` may make different.
    optional: bool

    def __str__(self) -> str:
        return f"{self.name} ({self.datatype} {list(self.shape)}{', optional' * self.optional})"


def specs(config: Config, side: str) -> dict[str, Spec]:
    """`side` is "input" or "output"."""
    batch = (-1,) if config["max_batch_size"] else ()
    return {
        entry["name"]: Spec(
            entry["name"],
            datatype_of(entry["data_type"]),
            (*batch, *entry["dims"]),
            (*batch, *(entry["reshape"]["shape"] if "reshape" in entry else entry["dims"])),
            entry.get("optional", False),
        )
        for entry in config[side]
    }


def datatype_of(config_type: str) -> str:
    return "BYTES" if config_type == "TYPE_STRING" else config_type.removeprefix("TYPE_")


def config_type_of(datatype: str) -> str:
    return "TYPE_STRING" if datatype == "BYTES" else f"TYPE_{datatype}"


def shapes_agree(one: tuple[int, ...], other: tuple[int, ...]) -> bool:
    return len(one) == len(other) and all(
        a == b or -1 in (a, b) for a, b in zip(one, other, strict=True)
    )


def fitted(shape: tuple[int, ...], wanted: tuple[int, ...]) -> tuple[int, ...]:
    """Between a step that batches and one that does not, a batch of one comes or goes."""
    if len(shape) + 1 == len(wanted) and wanted[0] == -1:
        return (1, *shape)
    return shape[1:] if len(shape) == len(wanted) + 1 and shape[0] == 1 else shape


def is_decoupled(config: Config) -> bool:
    return bool(config.get("model_transaction_policy", {}).get("decoupled"))


def steps_of(config: Config) -> list[dict[str, Any]]:
    return list(config.get("ensemble_scheduling", {}).get("step", ()))


def version_of(step: dict[str, Any]) -> str | None:
    """None for the default version."""
    return str(step["model_version"]) if step["model_version"] > 0 else None
