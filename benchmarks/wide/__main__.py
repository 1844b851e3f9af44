"""Times each feature on mserve and, where it has the feature, on TorchServe with logging off.

    PEERS_VENV=~/peers python -m benchmarks.wide            # everything
    python -m benchmarks.wide json tls --rounds 3

PEERS_VENV is a virtualenv with torchserve, torch-model-archiver, torchvision, transformers and
captum. Without it, mserve runs alone. wrk and openssl must be on PATH, and the temporary folder
needs 15 GB. The servers take turns, figures are medians, and a speed-up above 1 favours mserve.
"""

import argparse
import itertools
import os
import resource
import sys
import tempfile
from pathlib import Path

from benchmarks.wide.cases import CASES
from benchmarks.wide.clients import pinging
from benchmarks.wide.server import serving
from benchmarks.wide.store import BIN, Store
from benchmarks.wide.table import Results, markdown


def _turn(program: Path, names: list[str], store: Store, results: Results) -> list[str]:
    """Runs cases of one profile on one start of a server, and returns their failures."""
    failures = []
    with serving(program, CASES[names[0]].profile, store) as server, pinging(server) as worst_ms:
        for name in names:
            try:
                for figure in CASES[name].measure(server):
                    progress = f"{program.name}: {figure.label}: {figure.value:.5g} {figure.unit}"
                    print(progress, file=sys.stderr)
                    results.add(figure, worst_ms())
            except (RuntimeError, OSError) as error:
                failures.append(f"{name} failed on {program.name}: {error}")
                worst_ms()
    return failures


def main() -> int:
    parser = argparse.ArgumentParser(
        "python -m benchmarks.wide",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(CASES))
    parser.add_argument("--rounds", type=int, default=1)
    options = parser.parse_args()
    if unknown := [name for name in options.cases if name not in CASES]:
        parser.error(f"There is no case {unknown[0]!r}. Choose from {', '.join(CASES)}.")
    chosen = [name for name in CASES if name in (options.cases or CASES)]
    ours, peer, failures = Results(), Results(), []
    turns = [(BIN / "mserve", chosen, ours)]
    if venv := os.environ.get("PEERS_VENV"):
        program = Path(venv, "bin/torchserve").absolute()
        if not program.exists():
            parser.error(f"{program} is missing. Install torchserve in PEERS_VENV, or unset it.")
        turns.append((program, [name for name in chosen if CASES[name].on_peer], peer))

    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    with tempfile.TemporaryDirectory() as folder:
        store = Store(Path(folder))
        for _ in range(options.rounds):
            for program, names, results in turns:
                for _, group in itertools.groupby(names, lambda name: CASES[name].profile):
                    failures += _turn(program, list(group), store, results)
            turns.reverse()
    print(markdown(ours, peer), *failures, sep="\n\n")
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main())
