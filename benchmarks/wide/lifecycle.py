"""Cases that time packaging, loading, recovery and scaling."""

import os
import shutil
import signal
import statistics
import sys
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from benchmarks.wide.clients import JSON, median_ms, rate, seconds
from benchmarks.wide.figure import Figure
from benchmarks.wide.server import BUDGET_MB, Server, wait_for
from benchmarks.wide.store import run
from mserve.supervision.processes import own_bytes

_SENTENCE = b'{"inputs": "The ferry was late, but the view made up for it."}'


def help_text(server: Server) -> Iterator[Figure]:
    bare = median_ms(lambda: run(sys.executable, "-c", "import argparse"))
    yield Figure("--help", median_ms(lambda: run(server.program, "--help")), "ms", bare)


def heavy(server: Server) -> Iterator[Figure]:
    store = server.store
    weights, copy = store.heavy_weights, server.home / "copy"
    copying_s = seconds(lambda: shutil.copy(weights, copy))
    copy.unlink()
    command: list[object] = [server.program.with_name("mserve-archive")]
    if server.is_peer:  # By default it would compress the weights, which is far slower.
        command = [server.program.with_name("torch-model-archiver"), "--archive-format=zip-store"]
    command += ["--model-name", "heavy", "--version", "1", "--force", *store.contents("heavy")]
    yield Figure("Package 2 GB", seconds(lambda: run(*command, cwd=store.folder)), "s", copying_s)
    reading = (sys.executable, "-c", "import sys, torch; torch.load(sys.argv[1])", weights)
    bare = seconds(lambda: run(*reading))
    yield Figure("Load 2 GB", seconds(lambda: server.load("heavy")), "s", bare)
    yield Figure("Unregister 2 GB", seconds(lambda: server.unload("heavy")), "s")
    (store.folder / "heavy.mar").unlink()


def crowd(server: Server) -> Iterator[Figure]:
    """TorchServe's workers each import torch, so only mserve is given a hundred of them."""
    url, names = server.store.archive("idle"), [f"m{n}" for n in range(100)]
    server.load("length")
    took_s = seconds(lambda: [server.register(url, name, workers=0) for name in names])
    yield Figure("100 models: register, no workers", took_s, "s")
    yield Figure("100 models: a prediction", median_ms(lambda: server.predict("length"), 200), "ms")
    listing = partial(server.call, "management", "GET", "/models?limit=100")
    yield Figure("100 models: GET /models", median_ms(listing, 50), "ms")
    if server.is_peer:
        return
    for name in names:
        server.unload(name)
    took_s = seconds(lambda: [(server.register(url, n), server.predict(n)) for n in names])
    yield Figure("100 models: register and call, a worker each", took_s, "s")
    scrape = partial(server.call, "metrics", "GET", "/metrics")
    yield Figure("100 models: /metrics", median_ms(scrape), "ms")


def recovery(model: str, label: str, server: Server) -> Iterator[Figure]:
    server.load(model)
    ask = partial(server.predict, model, _SENTENCE, JSON)
    ask()
    killed = server.workers(model)[0]["pid"]
    began = time.perf_counter()
    os.kill(killed, signal.SIGKILL)
    wait_for(lambda: _succeeds(ask))
    yield Figure(f"Kill to next answer, {label}", time.perf_counter() - began, "s", at_most=1)
    server.unload(model)


def _succeeds(ask: partial[bytes]) -> bool:
    try:
        return bool(ask())
    except RuntimeError:
        return False


def step(server: Server) -> Iterator[Figure]:
    path = server.load("nap")
    rate(server, path, clients=1, duration_s=1)
    with ThreadPoolExecutor() as pool:
        load = pool.submit(rate, server, path, clients=32, duration_s=6)
        growing_s = seconds(lambda: wait_for(lambda: len(server.workers("nap")) == 8))
        yield Figure("1 to 32 clients: reach 8 workers", growing_s, "s", at_most=5)
        yield Figure("1 to 32 clients: none failed", load.result(), "req/s", 8 / 0.05)
    shrinking_s = seconds(lambda: wait_for(lambda: len(server.workers("nap")) == 1))
    yield Figure("Back to 1 worker, scaleDownDelay 2", shrinking_s, "s")


def budget(server: Server) -> Iterator[Figure]:
    names = [server.store.distilbert_copy(f"copy{n}") for n in range(20)]
    readings, finished = [], threading.Event()

    def watch() -> None:
        while not finished.wait(0.1):
            readings.append(own_bytes(server.family()) / 1e6)

    threading.Thread(target=watch).start()
    try:
        for name in names:
            server.register(name, name)
            server.predict(name, _SENTENCE, JSON)
        wakes = [seconds(partial(server.predict, name, _SENTENCE, JSON)) for name in names[:8]]
    finally:
        finished.set()
    yield Figure("20 DistilBERTs: peak memory", max(readings), "MB", at_most=BUDGET_MB)
    yield Figure("20 DistilBERTs: awake", sum(bool(server.workers(n)) for n in names), "models")
    yield Figure("20 DistilBERTs: median wake", statistics.median(wakes), "s", at_most=2)
    yield Figure("20 DistilBERTs: slowest wake", max(wakes), "s", at_most=2)
