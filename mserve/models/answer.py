"""Lets a coroutine submit a request and await its replies."""

import asyncio
import time
from collections import deque
from types import TracebackType
from typing import Self

from mserve.errors import ServeError
from mserve.models.model import Model
from mserve.scheduling.job import Job, Outcome
from mserve.wire import Kind, Reply, Request

# A worker never waits for a slow reader, so the parts that are not yet read need a bound.
MAX_UNREAD_BYTES = 64 << 20
_BYTES_PER_PART = 512


class Answer:
    """Entering it submits the request. Leaving it early cancels the request."""

    __slots__ = ("_arrived", "_model", "_outcomes", "_request", "_terms", "_unread_bytes", "job")

    def __init__(
        self,
        model: Model,
        request: Request,
        kind: Kind = Kind.PREDICT,
        sequence_id: str | None = None,
        asked_version: str | None = None,
        nested: bool = False,
    ) -> None:
        self._request, self._terms = request, (kind, sequence_id, asked_version, nested)
        self._model = model
        self._outcomes: deque[Outcome] = deque()
        self._arrived: asyncio.Future[None] | None = None
        self._unread_bytes = 0

    def __enter__(self) -> Self:
        job = Job(self._request, self._receive, time.monotonic(), *self._terms)
        self._model.submit(job)
        # Kept only once accepted: it points back here, and only `__exit__` can break that cycle.
        self.job = job
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        if not self.job.ended:
            self._model.cancel(self.job)
        del self.job

    async def next(self) -> Reply:
        """The next part, or the final reply. Raises if the request has failed."""
        if not self._outcomes:
            self._arrived = asyncio.get_running_loop().create_future()
            await self._arrived
        outcome = self._outcomes.popleft()
        if isinstance(outcome, ServeError):
            # A new one: batch mates share an error, and a traceback would pin their frames to it.
            raise type(outcome)(str(outcome), outcome.status)
        self._unread_bytes -= len(outcome.body) + _BYTES_PER_PART
        return outcome

    async def whole(self) -> Reply:
        """The reply with any streamed parts joined."""
        reply = last = await self.next()
        bodies = [reply.body]
        while not last.final:
            last = await self.next()
            bodies.append(last.body)
        reply.body, reply.final = b"".join(bodies), True
        return reply

    def _receive(self, outcome: Outcome) -> None:
        if self._unread_bytes > MAX_UNREAD_BYTES:
            self._outcomes.clear()
            outcome = ServeError(f"The client left over {MAX_UNREAD_BYTES:,} bytes unread.")
            asyncio.get_running_loop().call_soon(self._model.cancel, self.job)
        elif isinstance(outcome, Reply):
            self._unread_bytes += len(outcome.body) + _BYTES_PER_PART
        self._outcomes.append(outcome)
        if self._arrived and not self._arrived.done():
            self._arrived.set_result(None)
