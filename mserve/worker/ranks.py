"""parallelType: one worker made of several processes, which torchrun starts.

The process that the frontend knows only relays. Each rank runs the ordinary worker loop, on a
socket of its own to the relay. As in TorchServe, rank 0 gives the answers.
"""

import os
import select
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from typing import NamedTuple

import msgspec

from mserve import wire
from mserve.black_box import DUMP_SIGNAL, BlackBoxWriter
from mserve.worker.channel import Channel
from mserve_handlers.diagnosis import Diagnosis

_POLL_S = 0.1


class _Rank(NamedTuple):
    number: int
    pid: int
    channel: Channel[wire.FromWorker]
    lifeline: socket.socket


class _Ended(Exception):
    pass


def relay(
    load: wire.Load, ranks: wire.Ranks, frontend: Channel[wire.ToWorker], black_box: BlackBoxWriter
) -> int:
    """Returns an exit status."""
    team = _launch(ranks, black_box.fd)
    if team is None:
        summary = "torchrun ended before its ranks had started. Its reason is in model_log.log."
        frontend.send(wire.Dying(Diagnosis(summary)))
        return 1
    signal.signal(DUMP_SIGNAL, lambda *_: os.kill(team[0].pid, DUMP_SIGNAL))
    for rank in team:
        gpu_id = None if load.gpu_id is None else rank.number
        rank.channel.send(msgspec.structs.replace(load, gpu_id=gpu_id, ranks=None))
    listeners = team if ranks.all_get_requests else team[:1]
    try:
        # With `pp` the other ranks may serve rank 0 from inside `initialize`, and never return.
        frontend.send(_collect(listeners, frontend))
        while (message := frontend.receive()) is not None:
            if isinstance(message, wire.Batch):
                black_box.starting(message.id)
            for rank in listeners:
                rank.channel.send(message)
            if isinstance(message, wire.Batch):
                frontend.send(_collect(listeners, frontend))
    except (_Ended, ConnectionError):
        frontend.send(wire.Dying(_cause_of_death(team)))
        return 1
    return 0


def _collect(team: list[_Rank], frontend: Channel[wire.ToWorker]) -> wire.FromWorker:
    """Wait until every rank has finished. One rank's failure is the failure of all."""
    results = []
    for rank in team:
        while isinstance(message := rank.channel.peek(), wire.Parts):
            rank.channel.receive()
            if rank.number == 0:
                frontend.send(message)
        if not isinstance(message, wire.Ready | wire.Done):
            raise _Ended
        rank.channel.receive()
        results.append(message)
    return next((r for r in results if isinstance(r, wire.Done) and r.failure), results[0])


def _cause_of_death(team: list[_Rank]) -> Diagnosis:
    """When one rank dies torchrun ends the rest, so every socket closes."""
    last_words = []
    for rank in team:
        while (message := rank.channel.receive()) is not None:
            if isinstance(message, wire.Dying):
                message.diagnosis.summary += f" (rank {rank.number})"
                last_words.append(message.diagnosis)
    # The others fail too, on finding their peer gone.
    last_words.sort(key=lambda diagnosis: "by peer" in diagnosis.summary)
    fallback = Diagnosis("A rank has died.", remedy="torchrun's report is in model_log.log.")
    return next(iter(last_words), fallback)


def _launch(ranks: wire.Ranks, black_box_fd: int) -> list[_Rank] | None:
    # Not TMPDIR, which may be too long for a socket's name.
    with tempfile.TemporaryDirectory(dir="/tmp") as path, socket.socket(socket.AF_UNIX) as door:
        door.bind(f"{path}/door")
        door.listen(ranks.count)
        torchrun = [sys.executable, "-P", "-m", "torch.distributed.run", *ranks.arguments]
        rank_command = [sys.executable, "-P", "-u", "-m", "mserve.worker.rank", f"{path}/door"]
        launcher = subprocess.Popen([*torchrun, "--no-python", *rank_command])
        team: list[_Rank] = []
        while len(team) < ranks.count and launcher.poll() is None:
            if select.select([door], [], [], _POLL_S)[0]:
                team.append(_welcome(door.accept()[0], black_box_fd))
    return sorted(team) if len(team) == ranks.count else None


def _welcome(lifeline: socket.socket, black_box_fd: int) -> _Rank:
    number, pid = map(int, lifeline.recv(64).split())
    ours, theirs = socket.socketpair()
    with theirs:
        socket.send_fds(lifeline, [b"r"], [theirs.fileno(), black_box_fd])
    return _Rank(number, pid, Channel(ours.detach(), wire.FromWorker), lifeline)


def join(door: str) -> tuple[int, int]:
    """Called in a rank. Returns the descriptors of its channel and of the black box."""
    lifeline = socket.socket(socket.AF_UNIX)
    lifeline.connect(door)
    lifeline.sendall(f"{os.environ['LOCAL_RANK']} {os.getpid()}".encode())
    _, (channel_fd, black_box_fd), _, _ = socket.recv_fds(lifeline, 1, 2)

    def die_with_the_relay() -> None:
        # torchrun puts each rank in a session of its own, beyond the reach of our signals.
        lifeline.recv(1)
        os.killpg(0, signal.SIGKILL)

    threading.Thread(target=die_with_the_relay, daemon=True).start()
    return channel_fd, black_box_fd
