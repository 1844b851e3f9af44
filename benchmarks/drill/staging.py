"""What scenarios are written in: preconditions, waits and verdicts."""

import asyncio
import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")
Verdict = tuple[object, str]
"""True if the scenario held, and the measured figure."""

now = time.monotonic


class NotStaged(Exception):
    """The fault could not be staged. This counts as failed, never as held."""


def need(condition: object, what: str) -> None:
    if not condition:
        raise NotStaged(what)


async def until(check: Callable[[], T], seconds: float, step: float = 0.02) -> T:
    """Return check()'s first true value, or its last false one when time is up."""
    deadline = now() + seconds
    while not (value := check()) and now() < deadline:
        await asyncio.sleep(step)
    return value


def yes(value: object) -> str:
    return "yes" if value else "no"
