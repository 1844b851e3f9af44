"""`mserve predict`."""

import argparse
import asyncio
import codecs
import sys

import aiohttp

from mserve.cli.client import Client
from mserve.cli.inputs import Input, find_inputs, send
from mserve.logs import printable


def main(arguments: argparse.Namespace) -> int:
    client = Client(arguments, "inference")
    asyncio.run(print_replies(client, "predictions", arguments, find_inputs(arguments)))
    return 0


async def print_replies(
    client: Client, route: str, arguments: argparse.Namespace, inputs: list[Input]
) -> None:
    for item in inputs:
        async with send(client, route, arguments, item) as response:
            await _print(response, end_the_line=len(inputs) > 1 or sys.stdout.isatty())


async def _print(response: aiohttp.ClientResponse, *, end_the_line: bool) -> None:
    """Each part as it arrives. A pipe gets the exact bytes, and a terminal gets harmless text."""
    decoder = codecs.getincrementaldecoder("utf-8")("backslashreplace")
    part = b""
    try:
        async for part in response.content.iter_any():
            if sys.stdout.isatty():
                sys.stdout.write(printable(decoder.decode(part).replace("\r\n", "\n")))
            else:
                sys.stdout.buffer.write(part)
            sys.stdout.flush()
    finally:
        if end_the_line and not part.endswith(b"\n"):
            print(decoder.decode(b"", final=True), flush=True)
