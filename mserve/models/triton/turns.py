"""Changes to one name take turns. Others go on, since one load may have to wait for another."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, nullcontext
from weakref import WeakValueDictionary

from mserve.errors import InvalidModel
from mserve.models.waits import Waits


class Turns:
    def __init__(self) -> None:
        self._locks = WeakValueDictionary[str, asyncio.Lock]()
        self._waits = Waits[str]()

    @asynccontextmanager
    async def take(self, name: str, waiter: str | None = None) -> AsyncIterator[None]:
        """`waiter` is a model that cannot finish loading until this turn is over."""
        if waiter and (cycle := self._waits.chain(name, waiter)):
            raise InvalidModel(
                f"The models need each other in a cycle: {' -> '.join((waiter, *cycle))}."
            )
        with self._waits.waiting(waiter, name) if waiter else nullcontext():
            async with self._locks.setdefault(name, asyncio.Lock()):
                yield
