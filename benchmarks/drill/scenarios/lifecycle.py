"""Stopping, restarting and changing a server under load."""

import asyncio
from collections.abc import Awaitable

from benchmarks.drill.descendants import own, processes
from benchmarks.drill.replies import Reply, all_ok, tally
from benchmarks.drill.rig import Rig
from benchmarks.drill.staging import NotStaged, Verdict, need, now, until, yes


async def sigterm(rig: Rig) -> Verdict:
    """Accepted means running, or queued for over half a second, when the signal comes."""
    await rig.serve(minWorkers=2, batchSize=8, maxBatchDelay=100)
    frontend = rig.frontend()
    tasks = [asyncio.create_task(rig.ask(sleep=1.5)) for _ in range(32)]
    await asyncio.sleep(0.8)
    need(
        len(rig.journal("start")) > 1 and not any(t.done() for t in tasks),
        "the requests were not in flight",
    )
    frontend.terminate()
    signalled = now()
    replies = await asyncio.gather(*tasks)
    gone = await until(lambda: not processes(), signalled + 15 - now(), 0.1)
    end = (
        f"all processes gone after {now() - signalled:.1f} s"
        if gone
        else f"{len(processes())} processes left after 15 s"
    )
    return all_ok(replies) and gone, f"{tally(replies)}; {end}"


async def kill_frontend(rig: Rig) -> Verdict:
    """One worker is idle; the other is inside the handler, where it cannot see a socket close."""
    await rig.serve(minWorkers=2)
    busy = asyncio.create_task(rig.ask("busy", sleep=60))
    runs = await until(lambda: rig.batches_with("busy"), 3)
    need(runs, "the long request never ran")
    rig.frontend().kill()
    await asyncio.sleep(5)
    busy.cancel()
    left = processes()
    stayed = yes(own(runs[0]["pid"]))
    figure = f"{len(left)} processes left after 5 s (busy worker among them: {stayed})"
    try:
        await rig.start({"m": 2})
    except NotStaged as error:
        return False, f"{figure}; restart: {error}"
    after = await rig.ask()
    return not left and after.ok, f"{figure}; restart serves: {yes(after.ok)}"


async def rollout(rig: Rig) -> Verdict:
    config = {"batchSize": 4, "maxBatchDelay": 20}
    second = rig.pack("m", version="2.0", **config)
    second.rename(second.with_name("m2.mar"))
    await rig.serve(minWorkers=2, **config)

    async def step(name: str, request: Awaitable[Reply]) -> None:
        reply = await request
        need(reply.within(200, 299), f"{name} gave {reply.gist}")

    async with rig.load(16, sleep=0.2, timeout=10) as replies:
        await asyncio.sleep(1.1)
        await step(
            "scaling",
            rig.manage("PUT", "/models/m", min_worker=1, max_worker=1, synchronous="true"),
        )
        await asyncio.sleep(2)
        split = len(replies)
        pids = {r.field("pid") for r in replies[-12:] if r.ok}
        await step("register", rig.register("m2.mar"))
        await step("set-default", rig.manage("PUT", "/models/m/2.0/set-default"))
        await step("unregister", rig.manage("DELETE", "/models/m/1.0"))
        await asyncio.sleep(2)
    version = (await rig.ask()).field("version")
    return all_ok(replies) and len(pids) == 1 and version == "2.0", (
        f"scale down to {len(pids)}: {tally(replies[:split])}; "
        f"swap to {version}: {tally(replies[split:])}"
    )
