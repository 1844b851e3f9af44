"""`mserve unregister`."""

import argparse
import asyncio

from mserve.cli.client import Client
from mserve.logs import printable
from mserve_archiver.terminal import spinner


def main(arguments: argparse.Namespace) -> int:
    client = Client(arguments, "management")
    with spinner("Answering the requests in its queue"):
        account = asyncio.run(client.change("DELETE", ["models", *arguments.model.segments]))
    print(printable(account))
    return 0
