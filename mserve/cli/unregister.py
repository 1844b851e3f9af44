"""`mserve unregister`."""

import argparse
import asyncio

from mserve.cli.client import Client
from mserve.cli.outcome import reports_failures
from mserve.logs import printable
from mserve_archiver.terminal import spinner


@reports_failures
def main(arguments: argparse.Namespace) -> int:
    client = Client(arguments, "management")
    with spinner("Answering the requests in its queue"):
        account = asyncio.run(client.change("DELETE", ["models", *arguments.model.segments]))
    print(printable(account))
    return 0
