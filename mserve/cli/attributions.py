"""Finds the words or pixels in an explanation, whichever of the handlers wrote it."""

from typing import Any, NamedTuple

Grid = list[list[float]]

_HUGE = 1e100  # NaN and infinity are not under it, and no sum of what is can overflow.
_WORD_SCORES = {
    "importances": "",
    "importances_answer_start": "The answer's start",
    "importances_answer_end": "The answer's end",
}


class Words(NamedTuple):
    title: str
    scored: list[tuple[str, float]]


class Pixels(NamedTuple):
    title: str
    strength: Grid  # How much each matters, for or against.


def attributions(reply: Any) -> list[Words | Pixels]:
    """Empty if the reply has a shape of its own."""
    match reply:
        case {"explanations": inner} | [dict() as inner]:
            return attributions(inner)
        case {"words": list(words)}:
            return [
                Words(title or _title(reply), list(zip(map(str, words), scores, strict=True)))
                for key, title in _WORD_SCORES.items()
                if _are_numbers(scores := reply.get(key)) and len(scores) == len(words)
            ]
        case {"importances": values} if grid := _strength(values):
            return [Pixels(_title(reply), grid)]
    return [Pixels("", grid)] if (grid := _strength(reply)) else []


def _title(reply: dict[str, Any]) -> str:
    match reply.get("target"), reply.get("words"):
        case {"word": int(index), "label": label}, list(words) if 0 <= index < len(words):
            return f"Why {words[index]} is {label}"
        case ({"label": target} | {"answer": target} | str(target), _):
            return f"Why {target}"
    return ""


def _strength(values: Any) -> Grid | None:
    """Rows of pixels, which may be inside channels, which may be inside a batch."""
    if not (isinstance(values, list) and values):
        return None
    if all(_are_numbers(row) and len(row) == len(values[0]) for row in values):
        return [[abs(value) for value in row] for row in values]
    layers = [grid for layer in values if (grid := _strength(layer))]
    if len(layers) != len(values) or len({(len(g), len(g[0])) for g in layers}) != 1:
        return None
    return [list(map(sum, zip(*rows, strict=True))) for rows in zip(*layers, strict=True)]


def _are_numbers(values: Any) -> bool:
    return (
        isinstance(values, list)
        and bool(values)
        and all(type(value) in (int, float) and abs(value) < _HUGE for value in values)
    )
