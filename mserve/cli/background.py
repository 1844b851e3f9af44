"""Runs the server in a process of its own, and shows its progress until it has started."""

import contextlib
import logging
import os
import signal
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NoReturn, TextIO

from mserve.logs import printable

_STARTED = "\0\n"

Run = Callable[[Callable[[str], None]], int]


def run_in_background(run: Run, log_folder: Path) -> int:
    """`run` serves, calls its argument with a summary once started, and gives an exit status."""
    reading, writing = os.pipe()
    pid = os.fork()
    if pid == 0:
        os.close(reading)
        _detach(run, os.fdopen(writing, "w", buffering=1, errors="replace"), log_folder)
    os.close(writing)
    try:
        with os.fdopen(reading, errors="replace") as progress, _spinner():
            for line in progress:
                if line == _STARTED:
                    print(f"The logs are in {log_folder}. Stop it with `mserve stop`.")
                    return 0
                print(line, end="", flush=True)
    except KeyboardInterrupt:
        os.kill(pid, signal.SIGTERM)
        os.waitpid(pid, 0)
        raise
    code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    if code != 1:
        print(f"The server ended before it had started. See {log_folder / 'ts_log.log'}.")
    return 1


class _Progress(logging.Handler):
    def __init__(self, pipe: TextIO) -> None:
        super().__init__()
        self._pipe = pipe

    def emit(self, record: logging.LogRecord) -> None:
        level = f"{record.levelname.lower()}: " if record.levelno >= logging.WARNING else ""
        self.show(level + record.getMessage())

    def show(self, text: str) -> None:
        with contextlib.suppress(OSError):  # Nobody is watching any more.
            print(printable(text), file=self._pipe)

    def finish(self, summary: str) -> None:
        logging.getLogger().removeHandler(self)
        logging.getLogger("mserve").info("%s", summary)
        self.show(summary)
        with contextlib.suppress(OSError), self._pipe:
            self._pipe.write(_STARTED)


def _detach(run: Run, pipe: TextIO, log_folder: Path) -> NoReturn:
    os.setsid()
    # Holding on to the terminal's streams would keep a caller's pipe open for ever.
    with Path(os.devnull).open("r+") as nothing, (log_folder / "stderr.log").open("a") as errors:
        for fd, file in enumerate((nothing, nothing, errors)):
            os.dup2(file.fileno(), fd)
    logging.getLogger().addHandler(progress := _Progress(pipe))
    try:
        sys.exit(run(progress.finish))
    except Exception as error:
        logging.getLogger("mserve").exception("mserve itself has failed: %.300r", error)
        sys.exit(2)


@contextlib.contextmanager
def _spinner() -> Iterator[None]:
    if not sys.stdout.isatty():
        yield
        return
    from rich.console import Console

    with Console(soft_wrap=True).status("Starting"):
        yield
