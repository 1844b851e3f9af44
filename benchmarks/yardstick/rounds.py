"""Measures one workload: all its servers stay up, and take turns under load."""

import contextlib
from collections import Counter
from collections.abc import Sequence
from statistics import median

from benchmarks.yardstick.cases import Case
from benchmarks.yardstick.drivers import Run, drive
from benchmarks.yardstick.results import Figures
from benchmarks.yardstick.running import running
from benchmarks.yardstick.workloads import Workload

CHECKED_CASES = 40


def measure(
    load: Workload, names: Sequence[str], cases: list[Case], seconds: int, rounds: int
) -> dict[str, Figures]:
    bodies, sample = [case.body for case in cases], cases[:CHECKED_CASES]
    servers, ready_s, answers = {}, {}, {}
    runs: dict[str, list[Run]] = {name: [] for name in names}
    with contextlib.ExitStack() as stack:
        for name in names:
            server = servers[name] = stack.enter_context(running(name, load))
            ready_s[name] = server.seconds_to_first_answer(bodies[0])
            drive(server, bodies, min(server.launch.warm_up_s, seconds * rounds))
            answers[name] = [server.answer(case.body) for case in sample]
            server.wait_until_idle()
        for turn in range(rounds):
            for name in reversed(names) if turn % 2 else names:
                runs[name].append(drive(servers[name], bodies, seconds))
        right = shares_right(sample, answers)
        return {
            name: Figures(
                rps_by_round=[round(run.rps, 1) for run in runs[name]],
                p50_ms=round(median(run.p50_ms for run in runs[name]), 3),
                p99_ms=round(median(run.p99_ms for run in runs[name]), 3),
                errors=sum(run.errors for run in runs[name]),
                right=right[name],
                ready_s=round(ready_s[name], 2),
                pss_mb=round(servers[name].memory_mb()),
            )
            for name in names
        }


def shares_right(cases: list[Case], answers: dict[str, list[bytes]]) -> dict[str, float]:
    """Where a case has no known answer, the right one is that of more than half the servers."""
    expected = []
    for case, given in zip(cases, zip(*answers.values(), strict=True), strict=True):
        [(commonest, votes)] = Counter(given).most_common(1)
        expected.append(case.expected or (commonest if 2 * votes > len(given) else None))
    return {
        name: sum(a == b for a, b in zip(given, expected, strict=True)) / len(cases)
        for name, given in answers.items()
    }
