"""Writes the results between the markers of a Markdown page."""

import re
import sys
from collections.abc import Iterable
from pathlib import Path

from benchmarks.yardstick.results import Result
from benchmarks.yardstick.workloads import OURS

HEAD = (
    "| Workload | Server | Requests/s | Range | To best peer | p50 ms | p99 ms | Errors | Right "
    "| First answer | Memory |\n|---|---|--:|--:|--:|--:|--:|--:|--:|--:|--:|"
)


def rewrite(page: Path, results: dict[str, Result]) -> None:
    text = page.read_text()
    for name, content in (("table", table(results)), ("hardware", _conditions(results))):
        start, end = f"<!-- yardstick:{name} -->", f"<!-- /yardstick:{name} -->"
        if not (block := re.search(f"{start}(.*?){end}", text, re.S)):
            sys.exit(f"{page} has lost its markers. Put back {start} and {end}.")
        text = f"{text[: block.start(1)]}\n{content}\n{text[block.end(1) :]}"
    page.write_text(text)


def table(results: dict[str, Result]) -> str:
    return "\n".join([HEAD, *(rows(name, result) for name, result in results.items())])


def rows(workload: str, result: Result) -> str:
    lines: list[str] = []
    fastest = max(figures.rps for figures in result.servers.values())
    for server, figures in result.servers.items():
        ratio = result.ratio(server) if server in OURS else None
        cells = (
            "" if lines else f"`{workload}`",
            server,
            f"**{figures.rps:,.0f}**" if figures.rps == fastest else f"{figures.rps:,.0f}",
            f"{min(figures.rps_by_round):,.0f} to {max(figures.rps_by_round):,.0f}",
            "" if ratio is None else f"{ratio:.2f}x",
            _milliseconds(figures.p50_ms),
            _milliseconds(figures.p99_ms),
            str(figures.errors),
            f"{figures.right:.0%}",
            f"{figures.ready_s:.2f} s",
            f"{figures.pss_mb:,} MB",
        )
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


def _milliseconds(value: float) -> str:
    return f"{value:.2f}" if value < 10 else f"{value:,.0f}"


def _conditions(results: dict[str, Result]) -> str:
    runs = results.values()
    rounds = (
        f"{len(f.rps_by_round)} rounds of {r.seconds} s" for r in runs for f in r.servers.values()
    )
    lines = {
        "Hardware": _distinct((run.hardware for run in runs), "; "),
        "Versions": _distinct(version for run in runs for version in run.versions),
        "Medians of": _distinct(rounds, " or "),
        "Texts": _distinct(run.texts for run in runs if run.texts),
    }
    return "\n".join(f"- {name}: {value}." for name, value in lines.items() if value)


def _distinct(values: Iterable[str], separator: str = ", ") -> str:
    return separator.join(sorted(set(values)))
