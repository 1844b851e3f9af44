"""Shows that a slow step is under way. Nothing is drawn unless stderr is a terminal."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import BinaryIO

from rich.console import Console
from rich.markup import escape
from rich.progress import DownloadColumn, Progress


def spinner(text: str) -> AbstractContextManager[object]:
    return Console(stderr=True).status(escape(text))


@contextmanager
def byte_progress(text: str, total_bytes: int) -> Iterator[Callable[[BinaryIO], BinaryIO]]:
    """Gives a function that wraps a file, so that reading it advances the bar."""
    console = Console(stderr=True)
    columns = (*Progress.get_default_columns(), DownloadColumn())
    with Progress(
        *columns, console=console, transient=True, disable=not console.is_terminal
    ) as bar:
        task = bar.add_task(escape(text), total=total_bytes)
        yield lambda file: bar.wrap_file(file, total_bytes, task_id=task)
