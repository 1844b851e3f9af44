"""Shows that a slow step is under way. Nothing is drawn unless stderr is a terminal."""

from contextlib import AbstractContextManager

from rich.console import Console
from rich.markup import escape
from rich.progress import DownloadColumn, Progress


def spinner(text: str) -> AbstractContextManager[object]:
    return Console(stderr=True).status(escape(text))


def byte_progress() -> Progress:
    """It counts from now, and is drawn only inside a `with`."""
    console = Console(stderr=True)
    columns = (*Progress.get_default_columns(), DownloadColumn())
    return Progress(*columns, console=console, transient=True, disable=not console.is_terminal)
