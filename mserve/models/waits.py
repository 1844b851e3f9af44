"""Who waits for whom, so that a wait that could never end is refused."""

from collections import Counter
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from typing import Generic, TypeVar

T = TypeVar("T", bound=Hashable)


class Waits(Generic[T]):
    def __init__(self) -> None:
        self._edges: Counter[tuple[T, T]] = Counter()

    def chain(self, start: T, end: T) -> list[T]:
        """Each waits for the next, perhaps through several requests. Empty if there is none."""
        if start == end:
            return [end]
        for waiter, awaited in self._edges:
            if waiter == start and (rest := self.chain(awaited, end)):
                return [start, *rest]
        return []

    @contextmanager
    def waiting(self, waiter: T, awaited: T) -> Iterator[None]:
        self._edges[edge := (waiter, awaited)] += 1
        try:
            yield
        finally:
            self._edges[edge] -= 1
            if not self._edges[edge]:
                del self._edges[edge]
