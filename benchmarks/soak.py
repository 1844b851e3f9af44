"""Send a million requests while workers are killed, scaled and swapped, and check every reply."""

import argparse
import asyncio
import contextlib
import itertools
import json
import random
import re
import shutil
import statistics
import sys
import tempfile
from collections import Counter
from collections.abc import Awaitable, Iterator
from pathlib import Path
from typing import NamedTuple

import psutil
import uvloop

from benchmarks.drill.descendants import MB, own, processes
from benchmarks.drill.replies import Reply
from benchmarks.drill.rig import HOST, Rig
from benchmarks.drill.runner import prepare, run
from benchmarks.drill.staging import Verdict, need, now

CLIENTS = 64
BAD_SHARE = 0.001
KILL_EVERY_S = 2.0
CHANGE_EVERY_S = 1.0
PATIENCE_S = 30
MODEL = {"minWorkers": 2, "batchSize": 16, "maxBatchDelay": 5}
HEAD = (
    b"POST /predictions/m HTTP/1.1\r\nHost: localhost\r\n"
    b"Content-Type: application/json\r\nContent-Length: %d\r\n\r\n"
)
LENGTH = re.compile(rb"\r\ncontent-length: *(\d+)", re.I)


class Usage(NamedTuple):
    frontend_mb: float
    family_mb: float
    frontend_descriptors: float
    family_descriptors: float


# The family's allowance is about one worker, since their number changes all the time.
ALLOWED_GROWTH = Usage(frontend_mb=5, family_mb=20, frontend_descriptors=8, family_descriptors=20)


def fault_in(number: int, bad: bool, status: int, body: bytes) -> str | None:
    """What is wrong with this reply to this request, if anything."""
    if bad:
        return None if status >= 400 else "a bad request did not fail"
    if status != 200:
        return "an innocent request failed"
    with contextlib.suppress(ValueError, KeyError, TypeError):
        if json.loads(body)["id"] == number:
            return None
    return "an innocent request got an answer that was not its own"


def quarters(samples: list[Usage]) -> tuple[Usage, Usage]:
    """The medians of the second and last quarters. The first is for warming up."""
    size = len(samples) // 4
    second, last = (
        Usage(*map(statistics.median, zip(*part, strict=True)))
        for part in (samples[size : 2 * size], samples[-size:])
    )
    return second, last


def still_growing(second: Usage, last: Usage) -> list[str]:
    rows = zip(Usage._fields, second, last, ALLOWED_GROWTH, strict=True)
    return [name for name, before, after, allowed in rows if after - before > allowed]


def usage_of(frontend: psutil.Process) -> Usage:
    family_mb = descriptors = 0.0
    for member in processes():
        with contextlib.suppress(psutil.NoSuchProcess, psutil.AccessDenied):  # It just ended.
            family_mb += member.memory_full_info().pss / MB
            descriptors += member.num_fds()
    # The frontend's share of common pages moves with the number of workers; its RSS does not.
    return Usage(frontend.memory_info().rss / MB, family_mb, frontend.num_fds(), descriptors)


class Soak:
    def __init__(self, rig: Rig, requests: int) -> None:
        self.rig, self.requests = rig, requests
        self.random = random.Random(0)
        self.counts: Counter[str] = Counter()
        self.faults: Counter[str] = Counter()
        self.samples: list[Usage] = []
        self.latest_answer = b"{}"

    async def run(self) -> Verdict:
        rig = self.rig
        rig.env["DRILL_JOURNAL"] = ""  # Writing it would be most of the work.
        for version in ("1.0", "2.0"):
            archive = rig.pack("m", version=version, **MODEL)
            archive.rename(archive.with_stem(version))
        await rig.serve(**MODEL)
        numbers, began = iter(range(self.requests)), now()
        async with asyncio.TaskGroup() as group:
            chaos = [group.create_task(job) for job in (self.kill(), self.change(), self.watch())]
            await asyncio.gather(*(self.client(numbers) for _ in range(CLIENTS)))
            for task in chaos:
                task.cancel()
        return self.verdict(now() - began)

    async def client(self, numbers: Iterator[int]) -> None:
        """One kept-alive connection, with no retries: a dropped one fails the soak."""
        reader, writer = await asyncio.open_connection(HOST, self.rig.port)
        with contextlib.closing(writer):
            for number in numbers:
                bad = self.random.random() < BAD_SHARE
                job = b'{"id": %d, "do": "%s"}' % (number, b"raise" if bad else b"echo")
                writer.write(HEAD % len(job) + job)
                try:
                    async with asyncio.timeout(PATIENCE_S):
                        head = await reader.readuntil(b"\r\n\r\n")
                        length = LENGTH.search(head)
                        body = await reader.readexactly(int(length[1]) if length else 0)
                except (OSError, EOFError) as error:
                    self.record("a request got no reply", f"{number}: {error!r}")
                    return
                status = int(head[9:12])
                self.counts["replies"] += 1
                self.counts["bad"] += bad
                if fault := fault_in(number, bad, status, body):
                    self.record(fault, f"{number}: {status} {body[:300]!r}")
                elif not bad:
                    self.latest_answer = body

    def record(self, fault: str, detail: str) -> None:
        self.faults[fault] += 1
        if self.faults[fault] <= 3:
            print(f"{fault}: request {detail}", flush=True)

    async def kill(self) -> None:
        """Strike whichever worker answered last, so that the victim is a busy one."""
        while True:
            await asyncio.sleep(KILL_EVERY_S)
            while not (worker := own(json.loads(self.latest_answer).get("pid"))):
                await asyncio.sleep(0.01)
            with contextlib.suppress(psutil.NoSuchProcess):
                worker.kill()
                self.counts["kills"] += 1

    async def change(self) -> None:
        for old, new in itertools.cycle([("1.0", "2.0"), ("2.0", "1.0")]):
            for workers in (3, 1):
                await asyncio.sleep(self.random.uniform(0, 2 * CHANGE_EVERY_S))
                size = {"min_worker": workers, "max_worker": workers, "synchronous": "true"}
                await self.step("scaling", self.rig.manage("PUT", "/models/m", **size))
                self.counts["scalings"] += 1
            await self.step("registering", self.rig.register(f"{new}.mar"))
            await self.step("set-default", self.rig.manage("PUT", f"/models/m/{new}/set-default"))
            await self.step("unregistering", self.rig.manage("DELETE", f"/models/m/{old}"))
            self.counts["swaps"] += 1

    async def step(self, name: str, request: Awaitable[Reply]) -> None:
        if not (reply := await request).within(200, 299):
            self.record(f"{name} failed", reply.gist)

    async def watch(self) -> None:
        frontend = self.rig.frontend()
        while True:
            await asyncio.sleep(0.25)
            self.samples.append(usage_of(frontend))

    def verdict(self, seconds: float) -> Verdict:
        counts = self.counts
        lines = [
            f"{counts['replies']:,} of {self.requests:,} requests answered in {seconds:.0f} s, "
            f"{counts['bad']:,} of them bad",
            f"{counts['kills']} kills, {counts['swaps']} swaps, {counts['scalings']} scalings",
            *(f"{count}x {fault}" for fault, count in self.faults.items()),
        ]
        if self.faults:
            return False, "\n".join(lines)
        need(counts["kills"] and counts["swaps"], "it ended too soon; raise --requests")
        second, last = quarters(self.samples)
        growing = still_growing(second, last)
        for name, before, after in zip(Usage._fields, second, last, strict=True):
            trend = "STILL GROWING" if name in growing else "level"
            lines.append(f"{name:21} second quarter {before:6.1f}, last {after:6.1f}: {trend}")
        return not growing, "\n".join(lines)


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.soak", description=__doc__)
    add = parser.add_argument
    add("--requests", type=int, default=1_000_000, help="default: 1000000")
    add("--port", type=int, default=22100, help="first of 5 loopback ports (default: 22100)")
    args = parser.parse_args()
    prepare("mserve")
    root = Path(tempfile.mkdtemp(prefix="soak-")).resolve()
    held, figures = uvloop.run(
        run(lambda rig: Soak(rig, args.requests).run(), "mserve", root, args.port, limit_s=None)
    )
    print(figures)
    if not held:
        print(f"failed; the server's logs are in {root / 'run'}")
        return 1
    shutil.rmtree(root)
    print("held")
    return 0


if __name__ == "__main__":
    sys.exit(main())
