"""A long piece of work that lets other requests in between its steps."""

from collections.abc import Generator
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Steps:
    """A handler may return this in place of a result.

    The worker advances the generator one `yield` at a time, and runs waiting predictions in
    between. What the generator returns is the request's result. If its caller leaves, it is closed.
    """

    work: Generator[None, None, Any]
