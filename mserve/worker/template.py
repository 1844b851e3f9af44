"""A process that imports the heavy libraries once and then forks workers in milliseconds.

It never imports user code, whose connections and threads must not be shared, and never touches
CUDA. Run as `python -m mserve.worker.template FD [LIBRARY ...]`, where FD is its socket to the
frontend. Each byte on that socket asks for one worker and carries that worker's descriptors.
"""

import contextlib
import gc
import importlib
import os
import select
import signal
import socket
import sys

from mserve import frames, wire
from mserve.black_box import DUMP_SIGNAL
from mserve.worker.main import WORKER_FDS, run_worker

# transformers loads itself lazily, so importing its name alone would save nothing.
_SLOW_SUBMODULES = {
    "transformers": (
        "transformers.modeling_utils",
        "transformers.modeling_layers",
        "transformers.generation.utils",
        "transformers.models.auto.modeling_auto",
        "transformers.models.auto.tokenization_auto",
    ),
}


def main() -> None:
    control = socket.socket(fileno=int(sys.argv[1]))
    _outlive_group_signals()
    signal.signal(DUMP_SIGNAL, signal.SIG_IGN)
    _preload(sys.argv[2:])
    gc.freeze()  # A collection in a worker would otherwise copy every page of these objects.

    workers: set[int] = set()
    with contextlib.suppress(ConnectionError):
        _serve(control, workers)
    # The frontend is gone, or is done with us. Even a worker inside a handler must go too.
    for pid in workers:
        _kill_group(pid)
    for pid in workers:
        os.waitpid(pid, 0)
    os._exit(0)


def _outlive_group_signals() -> None:
    """systemd signals every process of a service at once, but the frontend must drain first."""
    # Not SIG_IGN, which any program that a handler starts would inherit.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: None)


def _preload(libraries: list[str]) -> None:
    # Lets a library ask whether CUDA is available without initialising it, which breaks forks.
    os.environ.setdefault("PYTORCH_NVML_BASED_CUDA_CHECK", "1")
    try:
        for library in libraries:
            for module in (library, *_SLOW_SUBMODULES.get(library, ())):
                importlib.import_module(module)
    except Exception:
        os._exit(1)  # The pool then does without, and a worker meets the error and explains it.


def _serve(control: socket.socket, workers: set[int]) -> None:
    woken, wake = socket.socketpair()
    wake.setblocking(False)
    signal.set_wakeup_fd(wake.fileno(), warn_on_full_buffer=False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    while True:
        readable, _, _ = select.select([control, woken], [], [])
        if woken in readable:
            woken.recv(4096)
            _reap(control, workers)
        if control in readable:
            asked, fds, _, _ = socket.recv_fds(control, 1, WORKER_FDS)
            if not asked:
                return
            try:
                workers.add(pid := _fork_worker(fds, (control, woken, wake)))
            except OSError as error:
                control.sendall(frames.frame(wire.NotForked(error.errno or 0)))
            else:
                control.sendall(frames.frame(wire.Forked(pid)))
            for fd in fds:
                os.close(fd)


def _fork_worker(fds: list[int], not_inherited: tuple[socket.socket, ...]) -> int:
    pid = os.fork()
    if pid == 0:
        signal.set_wakeup_fd(-1)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        for sock in not_inherited:
            sock.close()
        os.setpgid(0, 0)
        run_worker(*fds)
    # Both sides set the group, so that it exists whichever runs first.
    with contextlib.suppress(OSError):
        os.setpgid(pid, pid)
    return pid


def _reap(control: socket.socket, workers: set[int]) -> None:
    for pid in list(workers):
        reaped, status = os.waitpid(pid, os.WNOHANG)
        if reaped:
            workers.remove(pid)
            _kill_group(pid)  # Whatever the handler started goes with it.
            control.sendall(frames.frame(wire.Exited(pid, os.waitstatus_to_exitcode(status))))


def _kill_group(pid: int) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(pid, signal.SIGKILL)


if __name__ == "__main__":
    main()
