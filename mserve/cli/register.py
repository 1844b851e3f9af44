"""`mserve register`."""

import argparse
import asyncio

from mserve.cli.client import Client
from mserve.logs import printable
from mserve_archiver.terminal import spinner


def main(arguments: argparse.Namespace) -> int:
    client = Client(arguments, "management")
    query = {
        "url": arguments.source,
        "model_name": arguments.name,
        "initial_workers": arguments.workers,
        "handler": arguments.handler,
        "batch_size": arguments.batch_size,
        "max_batch_delay": arguments.max_batch_delay,
        "synchronous": str(not arguments.no_wait),
    }
    with spinner("Loading"):
        account = asyncio.run(client.change("POST", ["models"], query))
    print(printable(account))
    return 0
