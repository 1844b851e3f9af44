"""Runs steps that depend on each other, each as soon as its inputs are there."""

import asyncio
import graphlib
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import TypeVar

T = TypeVar("T")


class Graph:
    def __init__(self, parents: Mapping[str, Sequence[str]]) -> None:
        """Every step must be a key. Raises ValueError if they form a cycle."""
        try:
            order = list(graphlib.TopologicalSorter(parents).static_order())
        except graphlib.CycleError as error:
            raise ValueError(f"The steps form a cycle: {' -> '.join(error.args[1])}.") from None
        self.parents = {step: parents[step] for step in order}
        self.roots = [step for step in order if not parents[step]]
        self.leaves = [step for step in parents if not any(step in p for p in parents.values())]

    async def run(self, run_step: Callable[[str, dict[str, T]], Awaitable[T]]) -> dict[str, T]:
        """Each step gets its parents' results. The first failure cancels the rest."""
        tasks: dict[str, asyncio.Task[T]] = {}

        async def run_after_parents(step: str) -> T:
            return await run_step(step, {name: await tasks[name] for name in self.parents[step]})

        # Not a TaskGroup: its failures form cycles, which keep large inputs until a collection.
        for step in self.parents:
            tasks[step] = asyncio.create_task(run_after_parents(step))
        try:
            return dict(zip(self.parents, await asyncio.gather(*tasks.values()), strict=True))
        finally:
            while tasks:
                tasks.popitem()[1].cancel()
