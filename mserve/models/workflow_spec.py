"""Reads the spec file of a TorchServe workflow."""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

from mserve.config.schema import nearest
from mserve.config.yaml_file import read_yaml
from mserve.errors import InvalidDag, InvalidModel
from mserve_handlers.graph import Graph


@dataclass(frozen=True)
class Node:
    url: str | None = None  # None for a function in the workflow's handler.
    min_workers: int = 1
    max_workers: int = 1
    batch_size: int = 1
    max_batch_delay: int = 50
    retry_attempts: int = 1
    timeout_ms: int = 10_000


@dataclass(frozen=True)
class WorkflowSpec:
    defaults: Node
    nodes: dict[str, Node]
    dag: dict[str, list[str]]
    graph: Graph
    warnings: list[str]


_NUMBERS = [field.name.replace("_", "-") for field in fields(Node) if field.name != "url"]


def read_workflow_spec(path: Path) -> WorkflowSpec:
    warnings: list[str] = []
    document = {_plain(key): value for key, value in read_yaml(path, warnings).items()}
    unread = sorted(document.keys() - {"models", "dag"})
    warnings += [_no_effect(key, "at the top", ["models", "dag"]) for key in unread]
    models = _mapping(document.get("models") or {}, "models")
    shared = {key: value for key, value in models.items() if not isinstance(value, dict)}
    defaults = _node(Node(), shared, "models", warnings)
    dag = {node: _names(after) for node, after in _mapping(document.get("dag"), "dag").items()}
    names = dict.fromkeys(name for node, after in dag.items() for name in (node, *after))
    try:
        graph = Graph({name: [node for node in dag if name in dag[node]] for name in names})
    except ValueError as cycle:
        raise InvalidDag(str(cycle)) from cycle
    if len(graph.roots) != 1:
        raise InvalidDag(
            f"A workflow needs exactly one start node, but this one has {graph.roots or 'none'}. "
            "Add a node that leads to them all."
        )

    nodes = {}
    for name in names:
        if name not in models:
            nodes[name] = replace(defaults, min_workers=1, max_workers=1, batch_size=1)
            continue
        keys = {_plain(key): value for key, value in _mapping(models[name], name).items()}
        if not isinstance(url := keys.pop("url", None), str):
            raise InvalidModel(f"In the workflow's spec, the model {name!r} needs a url.")
        nodes[name] = _node(replace(defaults, url=url.strip()), keys, name, warnings)
    unused = models.keys() - names.keys() - shared.keys()
    warnings += (f"The model {name!r} is not in the dag." for name in sorted(unused))
    return WorkflowSpec(defaults, nodes, dag, graph, warnings)


def _mapping(value: Any, name: str) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise InvalidModel(f"In the workflow's spec, {name!r} must hold 'key: value' lines.")
    return {str(key): item for key, item in value.items()}


def _names(value: Any) -> list[str]:
    """A list, which may have lost its brackets."""
    names = value if isinstance(value, list) else str(value or "").split(",")
    return [text for name in names if (text := str(name).strip())]


def _plain(key: object) -> str:
    return str(key).strip().lower().replace("_", "-")


def _no_effect(key: str, where: str, known: list[str]) -> str:
    advice = f" Did you mean {meant}?" if (meant := nearest(_plain(key), known, 0.7)) else ""
    return f"{key!r} {where} has no effect.{advice}"


def _node(base: Node, keys: Mapping[str, Any], where: str, warnings: list[str]) -> Node:
    numbers: dict[str, Any] = {}
    for written, value in keys.items():
        if (key := _plain(written)) not in _NUMBERS:
            warnings.append(_no_effect(written, f"under {where!r}", _NUMBERS))
        elif str(value).strip().isdecimal():
            numbers[key.replace("-", "_")] = int(value)
        else:
            raise InvalidModel(f"{written} under {where!r} must be a whole number, not {value!r}.")
    return replace(base, **numbers)
