"""Workers that are killed from outside."""

import asyncio
import statistics
import time
from typing import Any

from benchmarks.drill.descendants import alive, own
from benchmarks.drill.replies import all_ok, tally
from benchmarks.drill.rig import Rig
from benchmarks.drill.staging import Verdict, need, now, until


async def kill_workers(rig: Rig, workers: int) -> Verdict:
    await rig.serve(minWorkers=workers, batchSize=8, maxBatchDelay=20)

    def just_started_a_batch() -> dict[str, Any] | None:
        latest = {entry["pid"]: entry for entry in rig.journal("start", "end")}
        for entry in latest.values():
            if entry["event"] == "start" and time.time() - entry["at"] < 0.08 and own(entry["pid"]):
                return entry
        return None

    kills, recoveries = 0, []
    async with rig.load(32, sleep=0.2, timeout=12) as replies:
        await asyncio.sleep(1)
        while kills < 5 and (batch := await until(just_started_a_batch, 4)):
            known = {entry["pid"] for entry in rig.journal("start")}
            own(batch["pid"]).kill()
            kills, killed = kills + 1, now()
            fresh = await until(
                lambda known=known: [
                    r for r in replies[-64:] if r.ok and r.field("pid") not in known
                ],
                10,
            )
            if not fresh:
                break
            recoveries.append(fresh[0].done - killed)
            # No request is struck twice: a server may rightly give up on one that is.
            await until(lambda: set(batch["ids"]) <= {r.id for r in replies}, 3)
    figure = f"{kills} kills mid-batch, {len(recoveries)} recovered; {tally(replies)}"
    if recoveries:
        median, worst = statistics.median(recoveries), max(recoveries)
        figure += f"; new worker answers after {median:.2f} s (worst {worst:.2f})"
    return len(recoveries) == 5 and all_ok(replies), figure


async def kill_one_of_two(rig: Rig) -> Verdict:
    return await kill_workers(rig, 2)


async def kill_only_worker(rig: Rig) -> Verdict:
    return await kill_workers(rig, 1)


async def respawn_time(rig: Rig) -> Verdict:
    reply, times = await rig.serve("with_torch.py", ["echo.py"]), []
    for _ in range(3):
        await asyncio.sleep(4)  # time for a server that keeps a spare worker to warm one
        worker = own(reply.field("pid"))
        need(worker, "the worker is not a descendant of the drill")
        worker.kill()
        killed = now()
        await until(lambda worker=worker: not alive(worker), 1, 0.005)
        reply = await rig.next_answer(12)
        if not reply.ok:
            return False, f"no answer within 12 s of the death ({reply.gist})"
        times.append(reply.done - killed)
    median = statistics.median(times)
    return median < 1, f"median {median:.2f} s ({', '.join(f'{t:.2f}' for t in times)})"
