"""How a command ends: with a message that is safe to print, and an exit status."""

import argparse
import io
import signal
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from mserve.cli.operator_parsers import Exit
from mserve.errors import ServeError
from mserve.logs import printable
from mserve_archiver.errors import explain_os_error, settle_output


class Failure(Exception):
    def __init__(self, code: Exit, message: str) -> None:
        super().__init__(message)
        self.code = code


def exit_status(command: Callable[[argparse.Namespace], int], arguments: argparse.Namespace) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):  # A server's text may not fit the locale.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        code = command(arguments)
        print(end="", flush=True)
        return code
    except BrokenPipeError:  # As in `mserve logs m | head`.
        return 128 + signal.SIGPIPE
    except Failure as failure:
        code, message = failure.code, str(failure)
    except ServeError as error:
        code, message = Exit.FAILED, str(error)
    except OSError as error:
        code, message = Exit.FAILED, explain_os_error(error)
    finally:
        settle_output()
    print(f"mserve: {printable(message)}", file=sys.stderr)
    return code


@contextmanager
def scratch_folder(command: str) -> Iterator[Path]:
    """For unpacked models, which are large: so SIGTERM and SIGHUP now unwind as Ctrl-C does."""
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) is signal.SIG_DFL:  # Not under nohup.
            signal.signal(number, signal.default_int_handler)
    with tempfile.TemporaryDirectory(prefix=f"mserve-{command}-") as folder:
        yield Path(folder).resolve()
