"""Clients that send too much, send nonsense or leave."""

import asyncio
import itertools
import json
import socket
from collections.abc import Iterator

from benchmarks.drill.descendants import MB, memory
from benchmarks.drill.replies import Reply, all_ok, tally
from benchmarks.drill.rig import HOST, Rig
from benchmarks.drill.staging import Verdict, need, now, until, yes


async def overload(rig: Rig) -> Verdict:
    """Two equal waves. The first lets allocators settle; the second must not add much."""
    # Left uncapped, a JVM lets garbage pile up, which would read as a leak. mserve ignores vmargs.
    await rig.serve(properties={"job_queue_size": 10, "vmargs": "-Xmx256m"})
    pad, replies, peaks = "x" * (MB // 2), [], [memory()]

    async def client(turns: Iterator[int]) -> None:
        for _ in turns:
            replies.append(await rig.ask(sleep=0.2, pad=pad, timeout=8))
            await asyncio.sleep(0.1)

    for _ in range(2):
        deadline, peak = now() + 8, 0
        turns = itertools.takewhile(lambda _, end=deadline: now() < end, range(600))
        wave = asyncio.gather(*(client(turns) for _ in range(32)))
        while not wave.done():
            peak = max(peak, memory())
            await asyncio.sleep(0.2)
        await wave
        peaks.append(peak)
    after = await rig.ask(timeout=3)
    shed = sorted(r.seconds for r in replies if r.status == 503)
    served = sum(r.ok for r in replies)
    other = len(replies) - served - len(shed)
    p95 = shed[int(len(shed) * 0.95)] if shed else float("inf")
    return served and not other and p95 < 0.5 and peaks[2] - peaks[1] < 100 and after.ok, (
        f"{served} served, {len(shed)}x 503 (p95 {p95 * 1000:.0f} ms), {other} other; memory "
        f"{peaks[1] - peaks[0]:+.0f} MB in wave 1, {peaks[2] - peaks[1]:+.0f} MB in wave 2; "
        f"serving after: {yes(after.ok)}"
    )


async def client_gone(rig: Rig) -> Verdict:
    await rig.serve()
    blocker = asyncio.create_task(rig.ask("blocker", sleep=3))
    need(await until(lambda: rig.batches_with("blocker"), 3), "the first request never ran")
    quitters = [asyncio.create_task(rig.ask(f"gone{i}")) for i in range(10)]
    await asyncio.sleep(0.5)
    patient = asyncio.create_task(rig.ask())
    await asyncio.sleep(0.5)
    need(not any(task.done() for task in quitters), "the requests were not queued")
    for task in quitters:
        task.cancel()  # closes the connection
    stayed = [await blocker, await patient, await rig.ask()]
    await asyncio.sleep(1)
    ran = sum(bool(rig.batches_with(f"gone{i}")) for i in range(10))
    return not ran and all_ok(
        stayed
    ), f"{ran} of 10 abandoned requests were run; the rest: {tally(stayed)}"


async def post_oversize(rig: Rig) -> Reply:
    """On a bare socket, so that a 413 sent before the body is complete is still seen."""
    body = json.dumps({"id": "big", "pad": "x" * (8 * MB)}).encode()
    head = f"POST /predictions/m HTTP/1.1\r\nHost: {HOST}\r\nContent-Type: application/json\r\n"
    loop, sent = asyncio.get_running_loop(), now()
    with socket.create_connection((HOST, rig.port), 5) as sock:
        sock.setblocking(False)
        data = f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body
        sending = asyncio.create_task(loop.sock_sendall(sock, data))
        try:
            status = int((await asyncio.wait_for(loop.sock_recv(sock, 64), 5)).split()[1])
        except (TimeoutError, OSError, IndexError, ValueError):
            status = "no answer"
        sending.cancel()
        await asyncio.gather(sending, return_exceptions=True)
    return Reply(status, "", sent, now())


async def bad_input(rig: Rig) -> Verdict:
    first = await rig.serve(batchSize=8, maxBatchDelay=500, properties={"max_request_size": MB})
    need((await rig.ask(pad="x" * (MB // 2))).ok, "a body under the limit was refused")
    big = await post_oversize(rig)
    asks = [rig.ask() for _ in range(7)]
    asks.insert(3, rig.post(b'{"id": "cut off'))
    mates = await asyncio.gather(*asks)
    bad = mates.pop(3)
    after = await rig.next_answer(10)
    same = after.ok and after.field("pid") == first.field("pid")
    return big.status == 413 and big.seconds < 1 and bad.within(400, 499) and all_ok(
        mates
    ) and same, (
        f"oversize: {big.status} in {big.seconds * 1000:.0f} ms; malformed JSON: {bad.gist}; "
        f"batch mates: {tally(mates)}; same worker after: {yes(same)}"
    )
