"""The same as steps.py, as a coroutine."""

import asyncio


async def handle(data, context):
    await asyncio.sleep(0)
    if data and data[0]["body"].startswith(b"!"):
        raise KeyError("tripped")
    return data and [bytes(data[0]["body"])]
