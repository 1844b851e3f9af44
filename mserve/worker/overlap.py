"""overlapSteps: one batch is preprocessed while another is in the model and a third is finished.

Each batch runs the handler's own `handle`, on its own thread and on a shallow copy of the handler.
The copies share the model, but what a step stores on `self` for the next stays with its batch.
A lock for each step keeps any one step from running twice at once.
"""

import copy
import functools
import inspect
import os
import queue
import threading
from collections.abc import Callable
from typing import Any

from mserve import wire
from mserve.black_box import BlackBoxWriter
from mserve.worker.call import WorkerBroken
from mserve.worker.channel import Channel
from mserve.worker.runner import Runner
from mserve_handlers.context import Context
from mserve_handlers.errors import HandlerError

STEPS = ("preprocess", "inference", "postprocess")


def overlapping(
    runner: Runner, channel: Channel[wire.ToWorker], black_box: BlackBoxWriter
) -> Callable[[wire.Batch], None]:
    """Starts the threads, and returns the function that hands them a batch."""
    handle = runner.handler.handle
    handler: Any = getattr(handle, "__self__", None)
    if inspect.iscoroutinefunction(handle) or not all(hasattr(handler, step) for step in STEPS):
        raise HandlerError(
            f"overlapSteps needs a handler class with the methods {', '.join(STEPS)} and a plain "
            "handle that calls them. Remove the setting, or subclass BaseHandler."
        )
    locks = {step: threading.Lock() for step in STEPS}
    batches: queue.SimpleQueue[wire.Batch] = queue.SimpleQueue()

    def serve(lane: Runner) -> None:
        try:
            while True:
                channel.send(lane.run(batches.get()))
        except WorkerBroken as broken:
            channel.send(wire.Dying(broken.diagnosis))
        finally:
            os._exit(1)

    for _ in STEPS:
        context = copy.copy(runner.context)
        twin = _twin(handler, runner.context, context, locks)
        lane = runner.with_handler(twin.handle, context)
        threading.Thread(target=serve, args=(lane,), daemon=True).start()

    def accept(batch: wire.Batch) -> None:
        black_box.starting(batch.id)
        batches.put(batch)

    return accept


def _twin(
    handler: Any, loaded_with: Context, context: Context, locks: dict[str, threading.Lock]
) -> Any:
    twin = copy.copy(handler)
    vars(twin).update(
        {name: context for name, value in vars(handler).items() if value is loaded_with}
    )
    for step, lock in locks.items():
        setattr(twin, step, functools.partial(_holding, lock, getattr(twin, step)))
    return twin


def _holding(lock: threading.Lock, step: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    with lock:
        return step(*args, **kwargs)
