"""A worker's life, from the fork to its exit."""

import atexit
import contextlib
import logging
import os
import signal
import sys
import traceback
from pathlib import Path
from typing import NoReturn

from mserve import wire
from mserve.black_box import BlackBoxWriter
from mserve.worker.call import WorkerBroken
from mserve.worker.calls import Caller
from mserve.worker.channel import Channel
from mserve.worker.runner import Runner
from mserve.worker.threads import ThreadShare
from mserve_handlers.diagnosis import diagnose

WORKER_FDS = 4


def run_worker(channel_fd: int, calls_fd: int, output_fd: int, black_box_fd: int) -> NoReturn:
    code = 1
    try:
        _leave_the_template(output_fd)
        os.set_inheritable(black_box_fd, False)
        caller = Caller(Channel(calls_fd, wire.CallResult))
        code = _work(Channel(channel_fd, wire.ToWorker), caller, BlackBoxWriter(black_box_fd))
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


def _work(channel: Channel[wire.ToWorker], caller: Caller, black_box: BlackBoxWriter) -> int:
    load = channel.receive()
    if not isinstance(load, wire.Load):
        return 0
    logging.basicConfig(
        level=load.log_level.upper(), format="%(levelname)s %(name)s: %(message)s", force=True
    )
    threads = ThreadShare(load.threads)
    try:
        runner = Runner(load, channel.send, caller)
        runner.warm_up()
    except WorkerBroken as broken:
        channel.send(wire.Dying(broken.diagnosis))
        return 1
    except BaseException as error:
        channel.send(wire.Dying(diagnose(error, Path(load.model_dir))))
        return 1
    channel.send(wire.Ready(frozenset(name for name in list(sys.modules) if "." not in name)))

    try:
        if load.concurrent:
            from mserve.worker.concurrent import serve_concurrently

            runner.complete(serve_concurrently(runner, channel, black_box, threads))
        else:
            _serve_in_turn(runner, channel, black_box, threads)
    except WorkerBroken as broken:
        channel.send(wire.Dying(broken.diagnosis))
        return 1
    return 0


def _serve_in_turn(
    runner: Runner, channel: Channel[wire.ToWorker], black_box: BlackBoxWriter, threads: ThreadShare
) -> None:
    while (message := channel.receive()) is not None:
        if isinstance(message, wire.Batch):
            black_box.starting(message.id)
            channel.send(runner.run(message))
        elif isinstance(message, wire.Abandon):
            runner.abandon(message.request_id)
        elif isinstance(message, wire.SetThreads):
            threads.change(message.count)
