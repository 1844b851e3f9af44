"""Handlers that print or return what they should not."""

import asyncio
import re

from benchmarks.drill.replies import all_ok, tally
from benchmarks.drill.rig import Rig
from benchmarks.drill.staging import Verdict, yes


async def stdout_flood(rig: Rig) -> Verdict:
    rig.pack("m")
    rig.pack("loud")
    await rig.start({"m": 1, "loud": 1})
    before = await rig.ask(model="loud")
    async with rig.load(2, sleep=0.05, timeout=5) as others:
        flood = await rig.ask(model="loud", do="flood", timeout=20)
        after = await rig.ask(model="loud", timeout=5)
        await asyncio.sleep(1)
    same = after.ok and after.field("pid") == before.field("pid")
    slowest = max(r.seconds for r in others)
    return flood.ok and same and all_ok(others) and slowest < 2, (
        f"10 MB printed: {flood.status} in {flood.seconds:.1f} s; same worker after: {yes(same)}; "
        f"other model: {tally(others)}, slowest {slowest:.2f} s"
    )


async def bad_output(rig: Rig) -> Verdict:
    first = await rig.serve()
    held, notes = True, []
    for label, fault, clue in (
        ("wrong count", "twice", r"mismatch|number of|\bcount\b|length|\bexpected\b"),
        ("unserialisable", "opaque", r"seriali[sz]|unsupported|Opaque"),
    ):
        reply = await rig.ask(do=fault, timeout=5)
        after = await rig.next_answer(8)
        same = after.ok and after.field("pid") == first.field("pid")
        held &= bool(reply.within(400, 599) and re.search(clue, reply.text, re.I) and same)
        notes.append(f"{label}: {reply.gist}, same worker after: {yes(same)}")
    return held, "; ".join(notes)
