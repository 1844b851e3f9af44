"""Stage faults against a real server, and report which of its promises held."""

import argparse
import asyncio
import shutil
import sys
import tempfile
from pathlib import Path

from benchmarks.drill.rig import SERVERS
from benchmarks.drill.runner import prepare, run
from benchmarks.drill.scenarios import SCENARIOS
from benchmarks.drill.staging import now

LIMIT_S = 75  # A scenario that gets this far has failed.
NAMES = {number: scenario.__name__.replace("_", "-") for number, scenario in SCENARIOS.items()}


def main() -> int:
    numbers = {key: number for number, name in NAMES.items() for key in (str(number), name)}
    listing = ", ".join(f"{number} {name}" for number, name in NAMES.items())
    parser = argparse.ArgumentParser(
        "python -m benchmarks.drill", description=__doc__, epilog=f"Scenarios: {listing}."
    )
    add = parser.add_argument
    add("--server", required=True, choices=SERVERS)
    add("--port", type=int, default=22000, help="first of 100 loopback ports (default: 22000)")
    add("--keep", action="store_true", help="keep each scenario's folder, logs included")
    add("scenarios", nargs="*", metavar="scenario", help="numbers or names (default: all)")
    args = parser.parse_args()
    for key in args.scenarios:
        if key not in numbers:
            parser.error(f"no scenario {key!r}; there are: {listing}")
    prepare(args.server)

    chosen, count = [numbers[key] for key in args.scenarios] or list(SCENARIOS), 0
    for number in chosen:
        root, began = Path(tempfile.mkdtemp(prefix=f"drill{number}-")).resolve(), now()
        try:
            held, figure = asyncio.run(
                run(SCENARIOS[number], args.server, root, args.port, LIMIT_S)
            )
        finally:
            if not args.keep:
                shutil.rmtree(root, ignore_errors=True)
        count += bool(held)
        verdict, kept = "held" if held else "failed", f" {root}" if args.keep else ""
        took = f"[{now() - began:.0f} s]"
        print(f"{number:2} {NAMES[number]:16} {verdict:6} {figure} {took}{kept}", flush=True)
    print(f"{count} of {len(chosen)} held")
    return 0 if count == len(chosen) else 1


if __name__ == "__main__":
    sys.exit(main())
