"""Requests a second from one Ray replica and from two, for a handler that sleeps 50 ms.

It starts two Ray nodes on loopback. From the repository's root:

python -m benchmarks.ray_scaling --at-least 1.8
"""

import argparse
import asyncio
import sys
import time

import aiohttp

from tests.ray_serve.cluster import two_nodes

_HANDLER = """
import time

def handle(rows, context):
    time.sleep(0.05)
    return rows and ["awake"] * len(rows)
"""
_WARM_UP_S = 1.0


async def _measure(url: str, clients: int, seconds: float) -> float:
    began = time.perf_counter() + _WARM_UP_S
    answered = 0

    async def client(session: aiohttp.ClientSession) -> None:
        nonlocal answered
        while time.perf_counter() < began + seconds:
            async with session.post(url, data=b"wake up", raise_for_status=True) as response:
                await response.read()
            answered += began <= time.perf_counter() < began + seconds

    async with aiohttp.ClientSession() as session:
        await asyncio.gather(*(client(session) for _ in range(clients)))
    return answered / seconds


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--clients", type=int, default=16)
    parser.add_argument("--seconds", type=float, default=5)
    parser.add_argument("--at-least", type=float, default=0, help="fail below this ratio")
    arguments = parser.parse_args()

    rates = []
    with two_nodes() as cluster:
        (model := cluster.home / "sleeper").mkdir()
        (model / "handler.py").write_text(_HANDLER)
        (model / "model-config.yaml").write_text("minWorkers: 1\nmaxWorkers: 1\n")
        for replicas in (1, 2):
            words = ["--name", f"of{replicas}", "--route-prefix", f"/{replicas}"]
            words += ["--replicas", str(replicas), "--models", "sleeper", "--disable-token-auth"]
            done = cluster.mserve("deploy", *words, cwd=cluster.home)
            if done.returncode:
                sys.exit(done.stderr)
            url = f"{cluster.url}/{replicas}/predictions/sleeper"
            rates.append(asyncio.run(_measure(url, arguments.clients, arguments.seconds)))
            print(f"{replicas} replica(s): {rates[-1]:.1f} requests a second", flush=True)
    print(f"Two give {rates[1] / rates[0]:.2f}x one.")
    return int(rates[1] / rates[0] < arguments.at_least)


if __name__ == "__main__":
    sys.exit(main())
