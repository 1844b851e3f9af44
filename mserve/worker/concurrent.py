"""asyncCommunication: an async handler's requests run side by side, each as a task."""

import asyncio
import inspect
import threading
import time
from collections.abc import Awaitable, Callable
from typing import Any

from mserve import wire
from mserve.black_box import BlackBoxWriter
from mserve.worker.call import Call
from mserve.worker.channel import Channel
from mserve.worker.runner import Runner
from mserve_handlers.errors import PredictionException


async def serve_concurrently(
    runner: Runner,
    channel: Channel[wire.ToWorker],
    black_box: BlackBoxWriter,
    otherwise: Callable[[wire.ToWorker], None],
) -> None:
    """Returns when the frontend closes the channel. Raises what makes the worker unusable."""
    loop = asyncio.get_running_loop()
    ended: asyncio.Future[None] = loop.create_future()
    tasks: dict[int, asyncio.Task[None]] = {}

    async def answer(batch: wire.Batch) -> None:
        black_box.starting(batch.id)
        try:
            channel.send(await _run(runner, batch))
        except Exception as error:
            ended.set_exception(error)
        finally:
            del tasks[batch.id]

    def act_on(message: wire.ToWorker) -> None:
        if isinstance(message, wire.Batch):
            tasks[message.id] = loop.create_task(answer(message))
        elif isinstance(message, wire.Cancel) and message.batch_id in tasks:
            # Not at once: a task cancelled before its first step would never answer.
            loop.call_soon(tasks[message.batch_id].cancel)
        else:
            otherwise(message)

    def receive() -> None:
        while (message := channel.receive()) is not None:
            loop.call_soon_threadsafe(act_on, message)
        loop.call_soon_threadsafe(ended.set_result, None)

    threading.Thread(target=receive, daemon=True).start()
    await ended


async def _run(runner: Runner, batch: wire.Batch) -> wire.Done:
    call = runner.begin(batch)
    try:
        results = runner.invoke(call)
        if inspect.isawaitable(results):
            results = await _unless_silent(results, call, runner.load.response_timeout_s)
        return call.returned(results)
    except asyncio.CancelledError:
        return call.raised(PredictionException("The request was cancelled.", 503))
    except BaseException as error:
        return call.raised(error)


async def _unless_silent(work: Awaitable[Any], call: Call, timeout_s: float) -> Any:
    """Await the handler, giving up on it when it has streamed nothing for `timeout_s`."""
    limit = asyncio.timeout(None)
    watchdog = _Watchdog(call, timeout_s, limit)
    try:
        async with limit:
            return await work
    except TimeoutError as error:
        if not limit.expired():
            raise
        raise PredictionException(
            f"The handler did not answer within its responseTimeout of {timeout_s:g} s."
        ) from error
    finally:
        watchdog.timer.cancel()


class _Watchdog:
    def __init__(self, call: Call, timeout_s: float, limit: asyncio.Timeout) -> None:
        self._call, self._timeout_s, self._limit = call, timeout_s, limit
        self._loop = asyncio.get_running_loop()
        self.timer = self._loop.call_later(timeout_s, self._check)

    def _check(self) -> None:
        left_s = self._call.active_at + self._timeout_s - time.perf_counter()
        if left_s > 0:
            self.timer = self._loop.call_later(left_s, self._check)
        else:
            self._limit.reschedule(self._loop.time())
