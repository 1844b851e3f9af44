"""Runs one scenario on a rig of its own, and leaves no process behind."""

import asyncio
import shutil
import signal
import sys
from collections.abc import Awaitable, Callable
from pathlib import Path

import aiohttp

from benchmarks.drill.descendants import adopt_orphans
from benchmarks.drill.rig import SERVERS, Rig
from benchmarks.drill.staging import NotStaged, Verdict

Scenario = Callable[[Rig], Awaitable[Verdict]]


def prepare(server: str) -> None:
    launcher, archiver, _ = SERVERS[server]
    for command in (launcher[0], archiver):
        if not shutil.which(command):
            sys.exit(f"{command} is not on PATH. Add its virtualenv's bin folder.")
    adopt_orphans()
    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))  # Clean up too.


async def run(
    scenario: Scenario, server: str, root: Path, port: int, limit_s: float | None
) -> Verdict:
    # A connection per request, so that no failure is the fault of a stale keep-alive.
    connector = aiohttp.TCPConnector(limit=0, force_close=True)
    async with aiohttp.ClientSession(connector=connector) as http:
        rig = Rig(server, root, port, http)
        try:
            return await asyncio.wait_for(scenario(rig), limit_s)
        except NotStaged as error:
            return False, f"could not be staged: {error}"
        except TimeoutError:
            return False, f"not finished in {limit_s} s"
        except Exception as error:
            return False, f"the drill broke: {error!r}"
        finally:
            rig.stop()
