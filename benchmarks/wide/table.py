"""The medians of all rounds, as Markdown."""

import statistics
from collections import defaultdict
from collections.abc import Iterator

from benchmarks.wide.figure import Figure

_PING_GOAL_MS = 50
_COLUMNS = (
    "Case",
    "mserve",
    "TorchServe",
    "Bare",
    "Speed-up",
    "Goal",
    "Worst /ping",
    "TorchServe's",
)


class Results:
    """One server's figures by label, and the worst /ping during the case of each."""

    def __init__(self) -> None:
        self.figures: dict[str, list[Figure]] = defaultdict(list)
        self.ping_ms: dict[str, float] = defaultdict(float)

    def add(self, figure: Figure, ping_ms: float) -> None:
        self.figures[figure.label].append(figure)
        self.ping_ms[figure.label] = max(self.ping_ms[figure.label], ping_ms)

    def median(self, label: str, field: str = "value") -> float | None:
        values = [getattr(figure, field) for figure in self.figures.get(label, ())]
        return statistics.median(values) if values and None not in values else None


def markdown(ours: Results, peer: Results) -> str:
    rows = [_COLUMNS, ["---"] * len(_COLUMNS), *(_row(n, ours, peer) for n in ours.figures)]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def _row(label: str, ours: Results, peer: Results) -> Iterator[str]:
    unit, at_most = ours.figures[label][0].unit, ours.figures[label][0].at_most
    value, theirs, bare = ours.median(label) or 0, peer.median(label), ours.median(label, "bare")
    yield label
    yield from (_amount(number, unit) for number in (value, theirs, bare))
    if other := theirs or bare:
        ratio = value / other if unit == "req/s" else other / value
        yield f"{ratio:.2f}x {'TorchServe' if theirs else 'bare'}"
    else:
        yield ""
    yield (
        f"{_amount(at_most, unit)}: {'met' if value <= at_most else '**missed**'}"
        if at_most
        else ""
    )
    ping = _amount(ours.ping_ms[label], "ms")
    yield f"**{ping}**" if ours.ping_ms[label] > _PING_GOAL_MS else ping
    yield _amount(peer.ping_ms.get(label), "ms")


def _amount(number: float | None, unit: str) -> str:
    if number is None:
        return ""
    return f"{number:,.0f} {unit}" if number >= 100 else f"{number:.3g} {unit}"
