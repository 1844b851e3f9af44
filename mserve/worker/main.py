"""A worker's life, from the fork to its exit."""

import atexit
import contextlib
import logging
import os
import signal
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

from mserve import wire
from mserve.allocator import reuse_freed_memory
from mserve.black_box import BlackBoxWriter
from mserve.tray import Tray
from mserve.worker.call import WorkerBroken
from mserve.worker.calls import Caller
from mserve.worker.channel import Channel
from mserve.worker.runner import Runner
from mserve.worker.threads import ThreadShare
from mserve_handlers.diagnosis import diagnose

WORKER_FDS = 5


def run_worker(
    channel_fd: int, calls_fd: int, output_fd: int, black_box_fd: int, tray_fd: int
) -> NoReturn:
    code = 1
    try:
        _leave_the_template(output_fd)
        os.set_inheritable(black_box_fd, False)
        caller = Caller(Channel(calls_fd, wire.CallResult))
        channel = Channel[wire.ToWorker](channel_fd, wire.ToWorker, Tray(tray_fd))
        os.close(tray_fd)
        code = work(channel, caller, BlackBoxWriter(black_box_fd))
        atexit._run_exitfuncs()
    except ConnectionError:
        pass  # The frontend has gone.
    except BaseException:
        traceback.print_exc()
    finally:
        with contextlib.suppress(OSError, ValueError):
            sys.stdout.flush()
        os._exit(code)  # Never back into the template's loop, nor waiting for a handler's threads.


def _leave_the_template(output_fd: int) -> None:
    os.dup2(output_fd, 1)
    os.dup2(output_fd, 2)
    os.close(output_fd)
    atexit._clear()
    # The handler's own child processes must be able to be terminated as usual.
    os.register_at_fork(after_in_child=lambda: signal.signal(signal.SIGTERM, signal.SIG_DFL))
    # Forked workers would otherwise all draw the same random numbers.
    if numpy_random := sys.modules.get("numpy.random"):
        numpy_random.seed()
    if torch := sys.modules.get("torch"):
        torch.default_generator.seed()


def work(channel: Channel[wire.ToWorker], caller: Caller | None, black_box: BlackBoxWriter) -> int:
    """Load the model and serve it. Returns an exit status."""
    load = channel.receive()
    if not isinstance(load, wire.Load):
        return 0
    os.environ.update(load.environment)
    if load.ranks:
        from mserve.worker.ranks import relay

        return relay(load, load.ranks, channel, black_box)

    logging.basicConfig(
        level=load.log_level.upper(), format="%(levelname)s %(name)s: %(message)s", force=True
    )
    threads = ThreadShare(load.threads)
    try:
        runner = Runner(load, channel.send, caller)
        runner.warm_up()
        accept = _how_to_run(runner, channel, black_box)
    except BaseException as error:
        known = error.diagnosis if isinstance(error, WorkerBroken) else None
        channel.send(wire.Dying(known or diagnose(error, Path(load.model_dir))))
        return 1
    # Not sooner, or what loading frees would stay. Huge blocks stay as they are, for user code.
    reuse_freed_memory(largest_body_bytes=0)
    channel.send(wire.Ready(frozenset(name for name in list(sys.modules) if "." not in name)))

    def act_on(message: wire.ToWorker) -> None:
        if isinstance(message, wire.Abandon):
            runner.abandon(message.request_id)
        elif isinstance(message, wire.SetThreads):
            threads.change(message.count)

    try:
        if load.concurrent:
            from mserve.worker.concurrent import serve_concurrently

            runner.complete(serve_concurrently(runner, channel, black_box, act_on))
            return 0
        while (message := channel.receive()) is not None:
            if isinstance(message, wire.Batch):
                accept(message)
            else:
                act_on(message)
    except WorkerBroken as broken:
        channel.send(wire.Dying(broken.diagnosis))
        return 1
    return 0


def _how_to_run(
    runner: Runner, channel: Channel[wire.ToWorker], black_box: BlackBoxWriter
) -> Callable[[wire.Batch], None]:
    if runner.load.overlap:
        from mserve.worker.overlap import overlapping

        return overlapping(runner, channel, black_box)

    def run_now(batch: wire.Batch) -> None:
        black_box.starting(batch.id)
        channel.send(runner.run(batch))

    return run_now
