"""Lays out a status report. All that the server wrote goes through `_text`."""

import shutil
from collections import Counter
from collections.abc import Iterator
from datetime import datetime

from rich.console import Group, RenderableType
from rich.table import Column, Table
from rich.text import Text

from mserve.cli.rates import Json
from mserve.logs import printable

_STATE_STYLES = {"READY": "green", "LOADING": "yellow", "FAILED": "bold red", "SLEEPING": "blue"}
_NONE = "-"
_MIB = 1 << 20
_ROOMY = (100, 24)


def render(report: Json, address: str) -> RenderableType:
    models = sorted(report["models"], key=lambda model: model["name"])
    state = "stopping" if report["stopping"] else "ready" if report["ready"] else "not ready"
    heading = Text.assemble(
        _text(f"mserve {report['version']} on {report['host']} is "),
        (state, "green" if report["ready"] else "bold red"),
        _text(f". Dashboard: {address}/dashboard" if address.startswith("http") else "."),
    )
    parts: list[RenderableType] = [heading, *map(_gpu, report["gpus"]), ""]
    parts.append(_models(models) if models else "No models. Add one with `mserve register`.")
    if any(_is_idle(model) for model in models):
        parts.append(Text("* Since it was loaded, as it has had no request just now.", "dim"))
    for model in models:
        parts += _details(model)
    return Group(*parts)


def _models(models: list[Json]) -> Table:
    numbers = ("QUEUE", "REQ/S", "MEAN", "P99", "BATCH", "TOTAL", "5XX")
    table = _table(
        Column("MODEL", overflow="fold"),
        *(Column(name, overflow="fold") for name in ("STATE", "WORKERS", "DEVICE")),
        *(Column(name, justify="right", no_wrap=True) for name in numbers),
    )
    versions = Counter(model["name"] for model in models)
    for model in models:
        name = _text(_label(model), "bold")
        if model.get("trafficShare"):
            name += Text(f" {model['trafficShare']:g}%", "not bold dim")
        elif versions[model["name"]] > 1 and model.get("isDefault"):
            name += Text(" default", "not bold dim")
        state = _text(model["state"], _STATE_STYLES.get(model["state"], "dim"))
        table.add_row(name, state, *(_activity(model) if "counts" in model else ()))
    return table


def _activity(model: Json) -> Iterator[Text]:
    ready = sum(worker["status"] == "READY" for worker in model["workers"])
    least, most, target = model["minWorkers"], model["maxWorkers"], model["targetWorkers"]
    yield _text(f"{ready}/{target}" + (f" ({least}-{most})" if most > least else ""))
    yield _text(" ".join(sorted({worker["device"] for worker in model["workers"]})) or _NONE)
    yield _text(f"{model['queue']:,}", "yellow" if model["queue"] else "")
    yield _text(_number(model["recent"]["requestsPerSecond"]))
    measured, mark = (model["sinceStart"], "*") if _is_idle(model) else (model["recent"], "")
    for key, show in (("meanSeconds", _time), ("p99Seconds", _time), ("meanBatchSize", _number)):
        value = measured[key]
        yield _text(_NONE if value is None else show(value) + mark, "dim" if mark else "")
    counts = model["counts"]
    yield _text(f"{counts['requests']:,}")
    yield _text(f"{counts['failures']:,}", "red" if counts["failures"] else "")


def _details(model: Json) -> Iterator[RenderableType]:
    description = model.get("description", {})
    if workers := description.get("workers"):
        yield _text(f"\nWorkers of {_label(model)}", "bold")
        table = _table("ID", "STATE", "DEVICE", "PID", "MEMORY", "STARTED")
        for w in workers:
            state = w["status"] + (f" at {w['loadingAt']}" if "loadingAt" in w else "")
            memory = f"{w['memoryUsage'] // _MIB:,} MiB"
            cells = (w["id"], state, w["device"], w["pid"], memory, _moment(w["startTime"]))
            table.add_row(*map(_text, cells))
        yield table
    if failure := description.get("lastFailure") or model["lastFailure"]:
        when = f", at {_moment(failure['time'])}" if "time" in failure else ""
        yield _text(f"\nLast failure of {_label(model)}{when}", "bold red")
        yield _text(failure["summary"])
        for key, lead in (("location", "At: "), ("remedy", "Fix: "), ("traceback", "\n")):
            if key in failure:
                yield _text(lead + failure[key].rstrip())
        if "counts" in model and not description:
            yield _text(f"`mserve status {_label(model)}` has the details.", "dim")


def _gpu(gpu: Json) -> Text:
    memory = f"{gpu['usedBytes'] // _MIB:,} of {gpu['totalBytes'] // _MIB:,} MiB"
    return _text(f"{gpu['device']} is {gpu['busyPercent']:g}% busy, and holds {memory}.")


def _is_idle(model: Json) -> bool:
    has_served = "counts" in model and model["counts"]["requests"] > 0
    return has_served and model["recent"]["meanSeconds"] is None


def _table(*columns: Column | str) -> Table:
    gap = 2 if shutil.get_terminal_size(_ROOMY).columns >= _ROOMY[0] else 1
    return Table(*columns, box=None, padding=(0, gap, 0, 0), pad_edge=False, header_style="dim")


def _text(value: object, style: str = "") -> Text:
    """Rich looks for markup in a str, but never in a Text."""
    return Text(printable(str(value)), style)


def _label(model: Json) -> str:
    return "/".join(filter(None, (model["name"], model.get("version"))))


def _moment(iso: str) -> str:
    return f"{datetime.fromisoformat(iso).astimezone():%Y-%m-%d %H:%M:%S}"


def _number(value: float) -> str:
    return f"{value:,.0f}" if value >= 10 or not value else f"{value:.1f}"


def _time(seconds: float) -> str:
    return f"{_number(seconds)}s" if seconds >= 1 else f"{_number(seconds * 1000)}ms"
