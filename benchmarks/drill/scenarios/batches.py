"""One bad request among good ones."""

import asyncio
from typing import Any

from benchmarks.drill.descendants import own
from benchmarks.drill.replies import all_ok, tally
from benchmarks.drill.rig import Rig
from benchmarks.drill.staging import Verdict, need, until, yes


async def spoil_batch(rig: Rig, fault: str, **config: Any) -> Verdict:
    """Send one bad request amid seven good ones, then see whether the server still answers."""
    await rig.serve(batchSize=8, maxBatchDelay=500, **config)
    asks = [rig.ask(timeout=22) for _ in range(7)]
    asks.insert(3, rig.ask("bad", do=fault, timeout=22))
    mates = await asyncio.gather(*asks)
    bad = mates.pop(3)
    runs = rig.batches_with("bad")
    need(runs and len(runs[0]["ids"]) == 8, "the eight requests did not share a batch")
    after = await rig.next_answer(8)
    return bad.within(400, 599) and all_ok(mates) and after.ok, (
        f"batch mates: {tally(mates)}; culprit: {bad.gist} in {bad.seconds:.1f} s, "
        f"run {len(runs)}x; serving after: {yes(after.ok)}"
    )


async def raise_in_batch(rig: Rig) -> Verdict:
    return await spoil_batch(rig, "raise")


async def crash_in_batch(rig: Rig) -> Verdict:
    return await spoil_batch(rig, "crash")


async def hang_in_batch(rig: Rig) -> Verdict:
    held, figure = await spoil_batch(rig, "hang", responseTimeout=2)
    gone = await until(lambda: not any(own(run["pid"]) for run in rig.batches_with("bad")), 3)
    return held and gone, f"{figure}; hung worker ended: {yes(gone)}"
