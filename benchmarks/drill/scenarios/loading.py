"""Handlers and archives that cannot be loaded."""

import asyncio
import os
import re
import zipfile

from benchmarks.drill.replies import all_ok, tally
from benchmarks.drill.rig import Rig
from benchmarks.drill.staging import Verdict, need, yes


async def archive_check(rig: Rig) -> Verdict:
    rig.pack("good", "needs_sibling.py", ["drill_neighbour.py"], check=True)
    held, notes = True, []
    for kind, missing in (("package", "drill_absent_pkg"), ("sibling", "drill_neighbour")):
        done = rig.archive(kind, f"needs_{kind}.py", check=True)
        held &= done.returncode != 0 and missing in done.stdout
        notes.append(
            f"missing {kind}: exit {done.returncode}, named: {yes(missing in done.stdout)}"
        )
    return held, "; ".join(notes)


async def import_error(rig: Rig) -> Verdict:
    rig.pack("deep", "deep.py", ["deep_one.py", "deep_two.py", "deep_three.py"])
    await rig.serve()
    reply = await rig.register("deep.mar", timeout=15)
    need(rig.journal("import"), f"the handler was never imported; register gave {reply.gist}")
    await asyncio.sleep(2)
    early = len(rig.journal("import"))
    await asyncio.sleep(10)
    late = len(rig.journal("import")) - early
    named = "drill_absent_pkg" in reply.text and re.search(
        "ModuleNotFoundError|No module named", reply.text
    )
    return reply.within(400, 599) and named and not late, (
        f"{reply.gist} in {reply.seconds:.1f} s; cause in reply: {yes(named)}, "
        f"in log: {yes('drill_absent_pkg' in rig.log())}; {late} respawns 2-12 s later"
    )


async def init_hang(rig: Rig) -> Verdict:
    rig.pack("slow", "stuck.py", startupTimeout=5)
    await rig.serve()
    async with rig.load(2, sleep=0.05) as others:
        reply = await rig.register("slow.mar")
        await asyncio.sleep(1)
    need(rig.journal("stuck"), f"initialize was never reached; register gave {reply.gist}")
    told = reply.text + rig.log()
    located = "stuck.py" in told and "wait_for_weights" in told
    slowest = max(r.seconds for r in others)
    in_time = reply.within(400, 599) and 4.5 <= reply.seconds <= 12
    return in_time and located and all_ok(others) and slowest < 3, (
        f"{reply.gist} in {reply.seconds:.1f} s; file and function named: {yes(located)}; "
        f"other model: {tally(others)}, slowest {slowest:.1f} s"
    )


async def bad_archive(rig: Rig) -> Verdict:
    (rig.root / "src/weights.bin").write_bytes(os.urandom(200_000))
    rig.pack("whole", extra=["weights.bin"])
    cut = rig.pack("cut", extra=["weights.bin"])
    cut.write_bytes(cut.read_bytes()[:100_000])
    # Wherever it is unpacked, this member climbs to / and comes down into the drill's own folder.
    target = rig.root / "escaped.txt"
    with zipfile.ZipFile(rig.pack("climb"), "a") as archive:
        archive.writestr("../" * 40 + str(target).lstrip("/"), "escaped")
    await rig.serve()
    truncated, climbing = await rig.register("cut.mar"), await rig.register("climb.mar")
    whole = await rig.register("whole.mar")
    need(whole.status == 200, f"an intact archive gave {whole.gist}")
    return truncated.within(400, 499) and climbing.within(400, 499) and not target.exists(), (
        f"truncated: {truncated.gist}; ../ member: {climbing.status}; "
        f"written outside: {yes(target.exists())}"
    )
