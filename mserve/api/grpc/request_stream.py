"""Reads a stream of requests and answers them side by side, so that they can share batches."""

import asyncio
import functools
from collections.abc import Awaitable, Callable, Hashable

from mserve.api.grpc.call import Call, ClientLeft
from mserve.api.grpc.schema import Message
from mserve.errors import ServeError, Unavailable
from mserve.models.manager import STOPPING

_MAX_OPEN_BYTES = 64 << 20


class RequestStream:
    """It reads no further ahead than a queue holds, so a fast sender is slowed and not refused."""

    def __init__(
        self,
        call: Call,
        admit: Callable[[Call, bytes], Message],
        lane_of: Callable[[Call, Message], Hashable | None],
        answer: Callable[[Call, Message], Awaitable[ServeError | None]],
    ) -> None:
        self._call = call
        self._admit = admit
        self._lane_of = lane_of
        self._answer = answer
        self._open: set[asyncio.Task[None]] = set()
        self._open_bytes = 0
        self._last_in_lane: dict[Hashable, asyncio.Task[None]] = {}
        self._one_ended = asyncio.Event()
        self._reader: asyncio.Task[ServeError | None] | None = None
        self._error: ServeError | None = None

    async def serve(self) -> ServeError | None:
        """Answers every request that it reads. Returns the error that ends the stream, if any."""
        self._reader = asyncio.create_task(self._read())
        try:
            await asyncio.wait([self._reader])
            if self._open:
                await asyncio.wait(self._open)
            return self._error or self._reader.result()
        finally:
            for task in (self._reader, *self._open):
                task.cancel()
            self._reader = None  # It points back here, and would keep its requests in memory.

    def stop_reading(self, error: ServeError | None = None) -> None:
        self._error = self._error or error or Unavailable(STOPPING)
        if self._reader:
            self._reader.cancel()

    async def _read(self) -> ServeError | None:
        stream = self._call
        most = stream.service.settings.job_queue_size
        try:
            stream.writing = await stream.start_responses()
            while isinstance(data := await stream.context.read(), bytes):
                call = Call(stream.service, stream.context, stream.metadata)
                self._start(call, self._admit(call, data), len(data))
                while len(self._open) >= most or self._open_bytes > _MAX_OPEN_BYTES:
                    self._one_ended.clear()
                    await self._one_ended.wait()
        except ServeError as error:
            return error.with_traceback(None)
        return None

    def _start(self, call: Call, request: Message, size_bytes: int) -> None:
        lane = self._lane_of(call, request)
        call.writing, call.ahead = self._call.writing, self._last_in_lane.get(lane)
        task = asyncio.create_task(self._answer_in_turn(call, request))
        task.add_done_callback(functools.partial(self._ended, lane, size_bytes))
        self._open.add(task)
        self._open_bytes += size_bytes
        if lane is not None:
            self._last_in_lane[lane] = task

    async def _answer_in_turn(self, call: Call, request: Message) -> None:
        if error := await self._answer(call, request):
            self.stop_reading(error)
            if isinstance(error, ClientLeft):  # The rest would each wait for it in vain.
                for task in self._open:
                    task.cancel()
        await call.wait_for_turn()  # Even if it sent nothing, the next in its lane relies on this.

    def _ended(self, lane: Hashable | None, size_bytes: int, task: asyncio.Task[None]) -> None:
        self._open.discard(task)
        self._open_bytes -= size_bytes
        if self._last_in_lane.get(lane) is task:
            del self._last_in_lane[lane]
        self._one_ended.set()
