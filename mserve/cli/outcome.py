"""How an operator's command ends: with a message that is safe to print, and an exit status."""

import argparse
import functools
import io
import os
import signal
import sys
from collections.abc import Callable

from mserve.cli.operator_parsers import Exit
from mserve.logs import printable

Main = Callable[[argparse.Namespace], int]


class Failure(Exception):
    def __init__(self, code: Exit, message: str) -> None:
        super().__init__(message)
        self.code = code


def reports_failures(main: Main) -> Main:
    @functools.wraps(main)
    def guarded(arguments: argparse.Namespace) -> int:
        if isinstance(sys.stdout, io.TextIOWrapper):  # A server's text may not fit the locale.
            sys.stdout.reconfigure(errors="backslashreplace")
        try:
            code = main(arguments)
            sys.stdout.flush()
        except Failure as failure:
            complain(str(failure))
            return failure.code
        except BrokenPipeError:  # As in `mserve logs m | head`. Python flushes again at exit.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            return 128 + signal.SIGPIPE
        return code

    return guarded


def complain(message: str) -> None:
    print(f"mserve: {printable(message)}", file=sys.stderr)
