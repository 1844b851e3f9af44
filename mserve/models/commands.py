"""Runs a helper program without holding up the event loop."""

import asyncio
import contextlib
import os
import signal
from pathlib import Path
from typing import NamedTuple


class Finished(NamedTuple):
    code: int
    output: str
    errors: str


async def run_command(*command: str | Path, cwd: Path | None = None) -> Finished:
    """If the caller is cancelled, the program and its children are killed."""
    process = await asyncio.create_subprocess_exec(
        *command,
        cwd=cwd,
        stdin=asyncio.subprocess.DEVNULL,
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.PIPE,
        start_new_session=True,
    )
    try:
        output, errors = await process.communicate()
    finally:
        if process.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
        code = await process.wait()
    return Finished(code, output.decode(errors="replace"), errors.decode(errors="replace"))
