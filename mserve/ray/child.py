"""The server's own process inside a replica, so that Ray's threads never share its event loop.

Standard input brings the settings, and its end means that the replica is gone. The descriptor
named on the command line takes the outcome of starting.
"""

import asyncio
import json
import logging
import os
import pickle
import signal
import sys
from collections.abc import Sequence

import uvloop

from mserve import logs
from mserve.config.load import Loaded
from mserve.config.settings import Settings
from mserve.errors import ServeError
from mserve.server import Launch, Started, serve


class _Errors(logging.Handler):
    """What went wrong during start-up, for whoever deploys: they cannot see this log."""

    def __init__(self) -> None:
        super().__init__(logging.ERROR)
        self.messages: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        self.messages.append(record.getMessage())


async def _serve(settings: Settings, outcome: int) -> None:
    loop, errors, log = asyncio.get_running_loop(), _Errors(), logging.getLogger("mserve")

    def stop() -> None:
        loop.remove_reader(sys.stdin)
        os.kill(os.getpid(), signal.SIGTERM)

    def report(faults: Sequence[str]) -> None:
        log.removeHandler(errors)
        with open(outcome, "w") as pipe:
            json.dump(list(dict.fromkeys(faults)), pipe)

    def on_started(started: Started) -> None:
        failed = [f"{name} failed to load." for name in started.failed]
        report(failed and (errors.messages or failed))

    loop.add_reader(sys.stdin, stop)
    log.addHandler(errors)
    config = Loaded(settings, [], None, None, {}, {})
    try:
        logs.configure(settings, console=True)
        launch = Launch(config, models_named_by_flag=False, saves_state=False, reloads=False)
        await serve(launch, on_started)
    except ServeError as error:
        report(errors.messages or [str(error)])


if __name__ == "__main__":
    os.set_inheritable(int(sys.argv[1]), False)
    uvloop.run(_serve(pickle.load(sys.stdin.buffer), int(sys.argv[1])))
