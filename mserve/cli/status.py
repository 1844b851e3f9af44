"""`mserve status`."""

import argparse
import asyncio
import contextlib
import json
from collections import deque
from collections.abc import AsyncGenerator

from rich.console import Console
from rich.live import Live

from mserve.cli.client import Client
from mserve.cli.operator_parsers import Exit, ModelName
from mserve.cli.outcome import Failure
from mserve.cli.rates import Json, with_rates
from mserve.cli.status_view import render

_WINDOW = 5  # Snapshots, which come a second apart.
_RECONNECT_S = 0.5
_CAN_SERVE = ("READY", "SLEEPING")


def main(arguments: argparse.Namespace) -> int:
    return asyncio.run(_show(Client(arguments, "management"), arguments))


async def _show(client: Client, arguments: argparse.Namespace) -> int:
    console = Console()
    redraws = arguments.watch and console.is_terminal and not arguments.json
    live = Live(console=console, auto_refresh=False)
    async with contextlib.aclosing(_reports(client, arguments.model)) as reports:
        with live if redraws else contextlib.nullcontext():
            async for report in reports:
                if arguments.json:
                    print(json.dumps(report), flush=True)
                elif redraws:
                    live.update(render(report, client.address), refresh=True)
                else:
                    if not console.is_terminal:  # A script must get whole lines.
                        console.width = 10_000
                    console.print(render(report, client.address))
                if not arguments.watch:
                    break
    if arguments.model is None:
        return Exit.OK if report["ready"] else Exit.NOT_READY
    # Without a version, the name stands for the default one, as it does in a request.
    asked = (m for m in report["models"] if arguments.model.version or m.get("isDefault"))
    return Exit.OK if any(model["state"] in _CAN_SERVE for model in asked) else Exit.NOT_READY


async def _reports(client: Client, wanted: ModelName | None) -> AsyncGenerator[Json, None]:
    """Never ends. The server closes a stream when its key expires, and the next has a new key."""
    window: deque[Json] = deque(maxlen=_WINDOW)
    query = {"watch": "true", "describe": wanted.name if wanted else None}
    while True:
        async with client.request("GET", ["status"], query) as response:
            unfinished = b""
            async for part in response.content.iter_any():
                *lines, unfinished = (unfinished + part).split(b"\n")
                for line in lines:
                    snapshot = _narrow(client.parse(line, "clock"), wanted)
                    if window and window[0]["clock"] >= snapshot["clock"]:
                        window.clear()  # Another machine answers now.
                    if window:
                        yield with_rates(window[0], snapshot)
                    window.append(snapshot)
            if unfinished or not window:
                raise client.not_mserve()
        await asyncio.sleep(_RECONNECT_S)


def _narrow(snapshot: Json, wanted: ModelName | None) -> Json:
    if wanted is None:
        return snapshot
    named = [model for model in snapshot["models"] if model["name"] == wanted.name]
    models = [model for model in named if wanted.version in (None, model.get("version"))]
    if not models:
        raise Failure(Exit.NOT_FOUND, f"There is no model {wanted}. `mserve status` lists them.")
    return snapshot | {"models": models}
