"""Requests a second for each encoder task, beside a padded, batched transformers handler.

    python benchmarks/tasks.py                      # every task, on mixed and on long inputs
    python benchmarks/tasks.py embeddings --lengths mixed --at-least 2
    python benchmarks/tasks.py ner --memory         # four workers' memory against one's

Both handlers run on mserve with batches of 32, and take turns on the same requests.
"""

import argparse
import asyncio
import contextlib
import json
import os
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import aiohttp
import psutil

from mserve_archiver.hub import download

MODELS = {
    "classification": "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
    "embeddings": "sentence-transformers/all-MiniLM-L6-v2",
    "reranking": "cross-encoder/ms-marco-MiniLM-L6-v2",
    "ner": "dslim/bert-base-NER",
    "qa": "distilbert/distilbert-base-cased-distilled-squad",
}
_PROSE = (
    "When the ferry left Bergen at dawn, Anna Holm was still reading the report that the bank had "
    "sent from Oslo. It said little about the harbour, and nothing about who would pay for it. "
)
_LONG_WORDS = 180
_CLIENTS = 64


def _requests(task: str, lengths: str, count: int) -> list[dict[str, Any]]:
    """Mixed lengths are log-normal, as sentences and passages are, with a median of 20 words."""
    seeded, words = random.Random(0), _PROSE.split() * 10
    requests = []
    for _ in range(count):
        mixed = min(_LONG_WORDS, 2 + int(seeded.lognormvariate(2.9, 0.7)))
        start = seeded.randrange(40)
        text = " ".join(words[start:][: mixed if lengths == "mixed" else _LONG_WORDS])
        shapes = {
            "qa": {"question": "Who was reading?", "context": text},
            "reranking": {"query": "who pays for the harbour", "documents": [text]},
        }
        requests.append({"inputs": shapes.get(task, text)})
    return requests


@contextlib.contextmanager
def _server(task: str, padded: bool = False, workers: int = 1) -> Iterator[tuple[str, int]]:
    """Gives the model's address and the server's process id."""
    with tempfile.TemporaryDirectory() as name:
        home = Path(name)
        model = shutil.copytree(download(MODELS[task]), home / "m", copy_function=os.symlink)
        config: dict[str, Any] = {"batchSize": 32, "maxBatchDelay": 5, "minWorkers": workers}
        if padded:
            shutil.copy(Path(__file__).with_name("padded_handler.py"), model / "handler.py")
            config["handler"] = {"kind": task}
        (model / "model-config.yaml").write_text(json.dumps(config))
        apis = ("inference", "management", "metrics")
        lines = [f"{api}_address=http://127.0.0.1:0" for api in apis]
        lines += ["grpc_inference_port=0", "grpc_management_port=0"]
        (home / "config.properties").write_text("\n".join(lines))

        command = [Path(sys.executable).with_name("mserve"), "start", "--foreground", "--ncs"]
        command += ["--disable-token-auth", "--model-store", ".", "--models", "m"]
        log = home / "console.txt"
        with (
            log.open("w") as console,
            subprocess.Popen(
                command, cwd=home, env=os.environ | {"TMPDIR": name}, stdout=console, stderr=console
            ) as process,
        ):
            try:
                while "Model server started." not in log.read_text():
                    if process.poll() is not None:
                        raise RuntimeError(f"The server did not start:\n{log.read_text()}")
                    time.sleep(0.05)
                record = json.loads(next(home.glob("mserve-*/*/instance.json")).read_text())
                yield f"{record['addresses']['inference']}/predictions/m", process.pid
            finally:
                process.terminate()


async def _rate(url: str, requests: list[dict[str, Any]]) -> float:
    waiting = iter(requests)

    async def client(session: aiohttp.ClientSession) -> None:
        for request in waiting:
            async with session.post(url, json=request) as response:
                body = await response.text()
            if response.status != 200:
                raise RuntimeError(f"HTTP {response.status}: {body}")

    async with aiohttp.ClientSession() as session:
        started_s = time.perf_counter()
        await asyncio.gather(*(client(session) for _ in range(_CLIENTS)))
        return len(requests) / (time.perf_counter() - started_s)


def _speed_ups(task: str, args: argparse.Namespace) -> Iterator[float]:
    with _server(task) as (built_in, _), _server(task, padded=True) as (padded, _):
        for lengths in args.lengths:
            requests = _requests(task, lengths, args.requests // (1 if lengths == "mixed" else 8))
            rates: dict[str, list[float]] = {built_in: [], padded: []}
            for url in rates:
                asyncio.run(_rate(url, requests[:4]))
            for url in [*rates] * args.rounds:
                rates[url].append(asyncio.run(_rate(url, requests)))
            ours, theirs = map(statistics.median, rates.values())
            print(f"{task:15}{lengths:6}{ours:8.1f}/s, padded{theirs:7.1f}/s: {ours / theirs:.2f}x")
            yield ours / theirs


def _print_memory(task: str, count: int) -> None:
    used = []
    for workers in (1, 4):
        with _server(task, workers=workers) as (url, pid):
            asyncio.run(_rate(url, _requests(task, "mixed", count)))
            family = [psutil.Process(pid), *psutil.Process(pid).children(recursive=True)]
            used.append(sum(process.memory_full_info().pss for process in family) / 1e6)
    print(f"{task:15}PSS {used[0]:.0f} MB, four workers {used[1]:.0f} MB: {used[1] / used[0]:.2f}x")


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("tasks", nargs="*", metavar="TASK", help=", ".join(MODELS))
    parser.add_argument(
        "--lengths", nargs="+", choices=("mixed", "long"), default=("mixed", "long")
    )
    parser.add_argument("--requests", type=int, default=256, help="a round; an eighth if long")
    parser.add_argument("--rounds", type=int, default=5, help="the median is reported")
    parser.add_argument("--at-least", type=float, default=0, help="fail below this speed-up")
    parser.add_argument("--memory", action="store_true", help="measure memory instead")
    args = parser.parse_args()
    if unknown := set(args.tasks) - set(MODELS):
        parser.error(f"unknown task {unknown.pop()!r}; choose from {', '.join(MODELS)}")

    tasks = args.tasks or MODELS
    if args.memory:
        for task in tasks:
            _print_memory(task, args.requests)
        return 0
    return int(min(ratio for task in tasks for ratio in _speed_ups(task, args)) < args.at_least)


if __name__ == "__main__":
    sys.exit(main())
