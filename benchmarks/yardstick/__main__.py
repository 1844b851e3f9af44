"""Give model servers the same work in alternating rounds, and compare their medians."""

import argparse
import shutil
import signal
import sys
from pathlib import Path

from benchmarks.yardstick import machine, page, results
from benchmarks.yardstick.cases import cases_for
from benchmarks.yardstick.places import HERE
from benchmarks.yardstick.results import Result
from benchmarks.yardstick.rounds import measure
from benchmarks.yardstick.servers import SERVERS
from benchmarks.yardstick.workloads import OURS, WORKLOADS

DOCS = HERE.parents[1] / "docs"


def positive(text: str) -> int:
    if (number := int(text)) < 1:
        raise ValueError(text)
    return number


def parse() -> tuple[argparse.Namespace, dict[str, list[str]]]:
    """The options, and the servers for each chosen workload."""
    listing = ", ".join(WORKLOADS)
    parser = argparse.ArgumentParser("python -m benchmarks.yardstick", description=__doc__)
    add = parser.add_argument
    add("workloads", nargs="*", metavar="WORKLOAD", help=f"default: all of {listing}")
    add("--servers", nargs="+", choices=SERVERS, help="default: mserve and its closest peers")
    add("--seconds", type=positive, help="of each run (default: 3, or 6 for sentiment)")
    add("--rounds", type=positive, default=5, help="default: 5")
    add("--texts", type=Path, metavar="FILE", help="one a line, optionally with a tab and 0 or 1")
    add("--at-least", type=float, metavar="RATIO", help="fail under this ratio to the best peer")
    add("--write", action="store_true", help="update results.json, the docs' table and the chart")
    args = parser.parse_args()
    if args.texts and not args.texts.is_file():
        parser.error(f"--texts: there is no file {args.texts}")
    plan = {}
    for name in args.workloads or WORKLOADS:
        if not (load := WORKLOADS.get(name)):
            parser.error(f"no workload {name!r}; there are: {listing}")
        plan[name] = list(filter(load.runs_on, dict.fromkeys(args.servers or load.servers)))
        if not plan[name]:
            parser.error(f"{name} runs only on {', '.join(filter(load.runs_on, SERVERS))}")
        if args.at_least and set(plan[name]) <= set(OURS):
            parser.error(f"--at-least needs a peer for {name}, such as {load.peers[0]}")
        if not shutil.which(driver := "h2load" if load.grpc else "wrk"):
            parser.error(f"{name} needs {driver}. benchmarks/README.md says how to install it.")
    return args, plan


def shortfalls(result: Result, at_least: float | None) -> list[str]:
    found = [
        f"{name} gave wrong or failed replies" for name in result.servers if not result.sound(name)
    ]
    first = next(iter(result.servers))
    if at_least and (ratio := result.ratio(first) or 0) < at_least:
        found.append(f"{first} is {ratio:.2f}x the best peer, not {at_least}x")
    return found


def publish(workload: str, result: Result) -> None:
    from benchmarks.yardstick import chart

    kept = results.update(HERE / "results.json", {workload: result})
    page.rewrite(DOCS / "performance.md", kept)
    chart.draw(DOCS / "images/performance.svg", kept)


def main() -> int:
    args, plan = parse()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # Stop the servers then too.
    # Before the first run, so that a missing peer or a bad file is reported at once.
    versions = {name: machine.versions(servers) for name, servers in plan.items()}
    cases = {name: cases_for(WORKLOADS[name], args.texts) for name in plan}
    texts = args.texts.name if args.texts else "generated"
    problems = []
    print(page.HEAD, flush=True)
    for name, servers in plan.items():
        load = WORKLOADS[name]
        seconds = args.seconds or load.seconds
        result = Result(
            hardware=machine.hardware(),
            versions=versions[name],
            seconds=seconds,
            texts=texts if load.kind == "sentiment" else None,
            servers=measure(load, servers, cases[name], seconds, args.rounds),
        )
        print(page.rows(name, result), flush=True)
        problems += [f"{name}: {problem}" for problem in shortfalls(result, args.at_least)]
        if args.write:
            publish(name, result)
    for problem in problems:
        print(problem, file=sys.stderr)
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main())
