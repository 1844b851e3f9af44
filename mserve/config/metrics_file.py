"""Reads the handler metrics that a TorchServe metrics.yaml declares."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal, get_args

from mserve.config.schema import nearest, quoted, spelled
from mserve.config.yaml_file import read_yaml
from mserve.errors import ConfigError

MetricKind = Literal["counter", "gauge", "histogram"]


@dataclass(frozen=True)
class DeclaredMetric:
    kind: MetricKind
    unit: str
    dimensions: tuple[str, ...]
    """As declared, without the Hostname that every handler metric gains."""


def read_metrics_config(path: Path) -> dict[str, DeclaredMetric]:
    """The `model_metrics` of the file, by name. Raises ConfigError."""
    document = read_yaml(path)
    written = nearest("model_metrics", map(str, document), cutoff=0.85) or "model_metrics"
    if not spelled(written, ["model_metrics"]):
        raise ConfigError(f"{path}: {quoted(written)} is not a section. Write model_metrics.")
    by_kind = _fields(document.get(written), get_args(MetricKind), f"{path}: model_metrics")
    declared: dict[str, DeclaredMetric] = {}
    for kind in get_args(MetricKind):
        where = f"{path}: model_metrics.{kind}"
        for entry in _list(by_kind.get(kind), where):
            name, metric = _metric(entry, kind, where)
            if declared.setdefault(name, metric) != metric:
                raise ConfigError(f"{path} declares {quoted(name)} in two ways. Rename one.")
    return declared


def _metric(entry: object, kind: MetricKind, where: str) -> tuple[str, DeclaredMetric]:
    fields = _fields(entry, ("name", "unit", "dimensions"), f"{where}: each metric")
    name = _name(fields.get("name"), f"{where}: a metric's name")
    where = f"{where}: the dimensions of {quoted(name)}"
    names = tuple(_name(item, where) for item in _list(fields.get("dimensions"), where))
    return name, DeclaredMetric(kind, str(fields.get("unit") or "").strip(), names)


def _fields(value: object, known: tuple[str, ...], where: str) -> dict[str | None, object]:
    mapping = {} if value is None else value
    if not isinstance(mapping, dict) or not all(spelled(key, known) for key in mapping):
        raise ConfigError(f"{where} takes the keys {', '.join(known)}, not {quoted(value)}.")
    return {spelled(key, known): item for key, item in mapping.items()}


def _list(value: object, where: str) -> list[object]:
    if not isinstance(value, list | None):
        raise ConfigError(f"{where} must be a list, not {quoted(value)}.")
    return value or []


def _name(value: object, where: str) -> str:
    if not isinstance(value, str) or not value.strip():
        raise ConfigError(f"{where} must be text, not {quoted(value)}.")
    return value.strip()
