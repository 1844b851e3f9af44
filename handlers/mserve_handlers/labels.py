"""index_to_name.json: the names of a model's classes."""

import json
import logging
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from mserve_handlers.errors import HandlerError

logger = logging.getLogger(__name__)

LABELS_FILE = "index_to_name.json"
_ADVICE = 'Save it as UTF-8 JSON like {"0": "cat", "1": "dog"}.'


def load_label_mapping(mapping_file_path: str | os.PathLike[str]) -> dict[str, str] | None:
    """Labels by class index, written as text. None if there is no such file."""
    path = Path(mapping_file_path)
    if not path.is_file():
        return None
    try:
        # Given bytes, json reads UTF-8 and UTF-16, with or without a byte-order mark.
        return _labels_by_index(json.loads(path.read_bytes(), object_pairs_hook=_object))
    except (ValueError, RecursionError) as error:
        raise HandlerError(f"Cannot read {path.name}: {error}. {_ADVICE}") from error


def map_class_to_label(
    probs: list[Any],
    mapping: Mapping[str, str] | None = None,
    lbl_classes: Iterable[Iterable[Any]] | None = None,
) -> list[dict[str, Any]]:
    """A `{label: score}` for each row. Classes come from `lbl_classes`, or else positions."""
    if not isinstance(probs, list):
        raise TypeError(f"The scores must be a list, not {type(probs).__name__}. Call .tolist().")
    if lbl_classes is None:
        lbl_classes = [range(len(row)) for row in probs]
    results = []
    for classes, row in zip(lbl_classes, probs, strict=False):
        scores: dict[str, Any] = {}
        for index, score in zip(classes, row, strict=False):
            # ImageNet has two classes named "crane", and two named "maillot".
            label = label_of(index, mapping)
            scores[label] = max(scores[label], score) if label in scores else score
        results.append(scores)
    return results


def label_of(index: Any, mapping: Mapping[str, str] | None) -> str:
    if mapping is None:
        return str(index)
    if str(index) not in mapping:
        raise HandlerError(
            f"The model gave class {index}, but none of the {len(mapping)} labels has the key "
            f'"{index}". {LABELS_FILE} must name every class, counting from "0".'
        )
    return mapping[str(index)]


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    entries: dict[str, Any] = {}
    for spelling, value in pairs:
        # A key of spaces alone is a label in a reversed file, such as an alphabet's.
        key = spelling.strip() or spelling
        if entries.get(key, value) != value:
            logger.warning("The labels give %r twice. Using %r, not %r.", key, value, entries[key])
        entries[key] = value
    return entries


def _labels_by_index(document: Any) -> dict[str, str]:
    if isinstance(document, dict) and isinstance(document.get("object_type_names"), list):
        document = document["object_type_names"]
    if isinstance(document, list):
        document = dict(enumerate(document))
    if not isinstance(document, dict):
        raise ValueError(f"it holds only {document!r:.40}")
    if _is_reversed(document):
        document = {index: label for label, index in document.items()}
    return {str(index): _label(index, entry) for index, entry in document.items()}


def _is_reversed(document: dict[Any, Any]) -> bool:
    """Whether this is `{"cat": 0}`, the way round that torchvision's datasets have it."""
    indices = {value for value in document.values() if type(value) is int}
    return len(indices) == len(document) and not all(str(key).isdigit() for key in document)


def _label(index: Any, entry: Any) -> str:
    # ImageNet's file has [synset, name]. Spaces stay, since in an alphabet a space is a label.
    label = entry[-1] if isinstance(entry, list) and entry else entry
    if not isinstance(label, str):
        raise ValueError(f"the label of {index!r} is {entry!r:.40}, which is not text in quotes")
    return label
