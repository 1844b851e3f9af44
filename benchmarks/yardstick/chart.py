"""Draws the results: a panel for each workload, a bar for each server."""

from pathlib import Path

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from benchmarks.yardstick.results import Result
from benchmarks.yardstick.workloads import OURS, WORKLOADS

AHEAD, BEHIND, PEER, INK, FAINT = "#1f6feb", "#d9730d", "#b6bec8", "#1f2328", "#59636e"
STYLE = {"font.size": 9, "text.color": INK, "svg.hashsalt": "yardstick"}  # Same data, same file.
BAR_INCHES, TITLE_BARS = 0.23, 2.6
CAPTION = (
    "Median requests a second; longer is better, and each panel has its own scale.\n"
    "Ratios are to the best peer. Blue: mserve is ahead. Orange: mserve is behind."
)


def draw(file: Path, results: dict[str, Result]) -> None:
    names = list(results)
    pairs = [names[at : at + 2] for at in range(0, len(names), 2)]
    slots = [max(len(results[name].servers) for name in pair) for pair in pairs]
    inches = BAR_INCHES * (sum(slots) + TITLE_BARS * len(pairs)) + 0.5
    with matplotlib.rc_context(STYLE):
        figure = Figure((9.5, inches), layout="constrained")
        figure.suptitle(CAPTION, x=0.01, ha="left", fontsize=9, color=FAINT)
        grid = figure.add_gridspec(len(pairs), 2, height_ratios=slots, hspace=0.12)
        for at, name in enumerate(names):
            row, column = divmod(at, 2)
            _panel(figure.add_subplot(grid[row, column]), name, results[name], slots[row])
        figure.savefig(file, metadata={"Date": None, "Creator": None})


def _panel(axes: Axes, workload: str, result: Result, slots: int) -> None:
    ranked = sorted(result.servers.items(), key=lambda item: -item[1].rps)
    for place, (server, figures) in enumerate(ranked):
        colour, label = PEER, f"{figures.rps:,.0f}"
        if server in OURS and (ratio := result.ratio(server)) is not None:
            colour, label = AHEAD if ratio >= 1 else BEHIND, f"{label}  ({ratio:.2f}x)"
        bar = axes.barh(place, figures.rps, height=0.72, color=colour)
        axes.bar_label(bar, [label], padding=4, fontweight="bold" if server in OURS else "normal")
    axes.set_title(f"{workload}: {WORKLOADS[workload].summary}", loc="left", fontsize=10)
    axes.set_yticks(range(len(ranked)), [server for server, _ in ranked], color=FAINT)
    axes.set(xlim=(0, ranked[0][1].rps * 1.55), ylim=(slots - 0.5, -0.5), xticks=[])
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
