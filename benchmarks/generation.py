"""Tokens a second for one client and for several, against a running server.

mserve start --disable-token-auth --models gpt=hf://distilbert/distilgpt2
python benchmarks/generation.py http://localhost:8080/predictions/gpt --at-least 3
"""

import argparse
import asyncio
import itertools
import statistics
import sys
import time
from collections.abc import Iterator
from typing import Any

import aiohttp

_SENTENCE = "The ferry left the harbour at dawn, and the gulls followed it out to sea. "
# Sentences in the prompt and tokens to generate, so that requests join and leave at odd times.
_MIX = [(1, 48), (4, 32), (2, 64), (1, 24), (3, 56)]


def _requests() -> Iterator[tuple[dict[str, Any], int]]:
    for sentences, tokens in itertools.cycle(_MIX):
        parameters = {"max_new_tokens": tokens, "min_new_tokens": tokens}
        yield {"inputs": _SENTENCE * sentences, "parameters": parameters, "stream": True}, tokens


async def _measure(url: str, clients: int, seconds: float) -> tuple[float, float]:
    """Tokens a second, and the median seconds to a request's first token."""
    requests, waits_s, tokens = _requests(), [], 0
    deadline = time.perf_counter() + seconds

    async def client(session: aiohttp.ClientSession) -> None:
        nonlocal tokens
        while (sent := time.perf_counter()) < deadline:
            body, expected = next(requests)
            async with session.post(url, json=body) as response:
                events = [
                    time.perf_counter() async for line in response.content if b'"token"' in line
                ]
            if len(events) != expected:
                raise RuntimeError(
                    f"HTTP {response.status} gave {len(events)} of {expected} tokens."
                )
            waits_s.append(events[0] - sent)
            tokens += sum(at < deadline for at in events)

    async with aiohttp.ClientSession() as session:
        await asyncio.gather(*(client(session) for _ in range(clients)))
    return tokens / seconds, statistics.median(waits_s)


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("url", help="the model's /predictions address")
    parser.add_argument("--clients", type=int, default=8)
    parser.add_argument("--seconds", type=float, default=5, help="for each measurement")
    parser.add_argument("--rounds", type=int, default=5, help="the median is reported")
    parser.add_argument("--at-least", type=float, default=0, help="fail below this speed-up")
    args = parser.parse_args()

    asyncio.run(_measure(args.url, args.clients, 0.1))  # Warms the server up.
    runs: dict[int, list[tuple[float, float]]] = {1: [], args.clients: []}
    for clients in [*runs] * args.rounds:
        runs[clients].append(asyncio.run(_measure(args.url, clients, args.seconds)))
    rates = []
    for clients, measured in runs.items():
        rate, wait_s = map(statistics.median, zip(*measured, strict=True))
        print(f"{clients:3} client(s): {rate:6.0f} tokens/s, first token in {wait_s * 1e3:.0f} ms")
        rates.append(rate)
    print(f"Speed-up: {rates[-1] / rates[0]:.1f}x")
    return int(rates[-1] < args.at_least * rates[0])


if __name__ == "__main__":
    sys.exit(main())
