"""`mserve scale`."""

import argparse
import asyncio

from mserve.cli.client import Client, Query
from mserve.cli.operator_parsers import Exit
from mserve.cli.outcome import Failure
from mserve.logs import printable
from mserve_archiver.terminal import spinner


def main(arguments: argparse.Namespace) -> int:
    changes = _changes(arguments)
    client = Client(arguments, "management")
    for path, query in changes:
        with spinner("Scaling"):
            account = asyncio.run(client.change("PUT", path, query))
        print(printable(account))
    return 0


def _changes(arguments: argparse.Namespace) -> list[tuple[list[str], Query]]:
    """Workers come first, so that a version has them before it has traffic."""
    model = arguments.model
    path = ["models", *model.segments]
    changes: list[tuple[list[str], Query]] = []
    if (arguments.share is not None or arguments.default) and not model.version:
        raise Failure(Exit.USAGE, f"--share and --default need a version, as in {model}/2.0.")
    if arguments.workers is not None:
        counts = {"min_worker": arguments.workers, "max_worker": arguments.max}
        changes.append((path, counts | {"synchronous": str(not arguments.no_wait)}))
    elif arguments.max is not None:
        example = f"mserve scale {model} 1 --max {arguments.max}"
        raise Failure(Exit.USAGE, f"--max needs the fewest workers too, as in `{example}`.")
    if arguments.share is not None:
        changes.append(([*path, "traffic"], {"share": arguments.share}))
    if arguments.default:
        changes.append(([*path, "set-default"], {}))
    if not changes:
        raise Failure(Exit.USAGE, "Give a number of workers, --share or --default.")
    return changes
