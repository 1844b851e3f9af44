"""The one error that this package raises, and how commands report the system's."""

import os
import sys
from pathlib import Path


class ArchiveError(Exception):
    """An archive cannot be written or read. The message gives the cause and the fix."""


def explain_os_error(error: OSError) -> str:
    if error.filename:
        return f"{error.filename}: {error.strerror}."
    if isinstance(error, FileNotFoundError) and not Path().stat().st_nlink:
        return "The current folder has been deleted. Change to another."
    return f"{error.strerror or error}."


def settle_output() -> None:
    """Drops output that cannot be written, of which Python would complain again as it exits."""
    try:
        print(end="", flush=True)  # Unlike sys.stdout.flush(), this copes with no stdout.
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
