"""Runs slow requests one at a time."""

from collections.abc import Callable, Generator
from typing import Any

from mserve_handlers.huggingface.bodies import BadInput
from mserve_handlers.steps import Steps


def in_turn(answer: Callable[..., Any], *arguments: Any, **keywords: Any) -> Steps:
    """The request gets its own timeout, and its reply does not wait for the rest of its batch."""

    def work() -> Generator[None, None, Any]:
        yield from ()
        try:
            return answer(*arguments, **keywords)
        except ValueError as error:  # How transformers refuses, say, a language that it lacks.
            raise BadInput(f"The model refused the request: {error!s:.500}") from error

    return Steps(work())
