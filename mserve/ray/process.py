"""A replica's handle on its server (see `mserve.ray.child`)."""

import asyncio
import json
import os
import pickle
import sys
from collections.abc import Mapping

from mserve.config.settings import Settings
from mserve.errors import ServeError


async def start_server(
    settings: Settings, environment: Mapping[str, str]
) -> asyncio.subprocess.Process:
    """Returns once every model can serve. Raises ServeError, with the cause, if one cannot."""
    ours, theirs = os.pipe()
    with open(ours, "rb") as outcome:  # noqa: PTH123
        with open(theirs, "wb"):  # noqa: PTH123
            process = await asyncio.create_subprocess_exec(
                *(sys.executable, "-P", "-u", "-m", "mserve.ray.child", str(theirs)),
                stdin=asyncio.subprocess.PIPE,
                pass_fds=[theirs],
                env=environment,
            )
        assert process.stdin
        process.stdin.write(pickle.dumps(settings))
        report = await asyncio.to_thread(outcome.read)
    if report and not json.loads(report):
        return process
    code = await stop_server(process)
    died = f"The server exited with code {code} while starting. The replica's log has its output."
    raise ServeError("\n".join(json.loads(report)) if report else died)


async def stop_server(process: asyncio.subprocess.Process) -> int:
    """It answers what it has accepted first, for up to `shutdown_timeout`."""
    assert process.stdin
    process.stdin.close()
    return await process.wait()
