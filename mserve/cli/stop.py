"""`mserve stop`."""

import argparse
import contextlib
import os
import signal
import time
from pathlib import Path

from mserve import instances
from mserve.errors import ServeError
from mserve.instances import Instance

_TIDYING_S = 20
_POLL_S = 0.02


def main(arguments: argparse.Namespace) -> int:
    server = choose(instances.running(), arguments.pid)
    if server is None:
        print("mserve is not currently running.")
        return 0
    with contextlib.suppress(ProcessLookupError):
        os.kill(server.pid, signal.SIGTERM)
    patience_s = server.shutdown_timeout_s + _TIDYING_S
    deadline = time.monotonic() + patience_s
    while server in instances.running():
        if time.monotonic() > deadline:
            raise ServeError(
                f"The server has not stopped after {patience_s:g} s. "
                f"`kill -9 {server.pid}` ends it and its workers."
            )
        time.sleep(_POLL_S)
    print("mserve has stopped.")
    return 0


def choose(servers: list[Instance], pid: int | None) -> Instance | None:
    """The one with this pid, or the one started from this folder, or the only one."""
    if pid is None:
        chosen = [server for server in servers if server.started_in == str(Path.cwd())] or servers
    else:
        chosen = [server for server in servers if server.pid == pid]
    if len(chosen) == 1 or not servers:
        return next(iter(chosen), None)
    problem = "Several servers are running" if chosen else f"No server has the pid {pid}"
    listing = "".join(
        f"\n  --pid {s.pid:<8}{s.addresses['inference']}  started in {s.started_in}"
        for s in servers
    )
    raise ServeError(f"{problem}. Choose one:{listing}")
