"""One timed run: wrk for HTTP, h2load for gRPC."""

import json
import re
import statistics
import struct
import subprocess
import sys
from typing import NamedTuple

from benchmarks.yardstick.places import HERE
from benchmarks.yardstick.running import Server

GRPC_CONNECTIONS = 8
GRPC_PREFIX = struct.Struct(">?I")


class Run(NamedTuple):
    rps: float
    p50_ms: float
    p99_ms: float
    errors: int


def drive(server: Server, bodies: list[bytes], seconds: int) -> Run:
    run = _h2load(server, bodies[0], seconds) if server.load.grpc else _wrk(server, bodies, seconds)
    server.wait_until_idle()
    return run


def _wrk(server: Server, bodies: list[bytes], seconds: int) -> Run:
    protocol = server.launch.protocol
    with (server.folder / "requests.bin").open("wb") as file:
        for body, headers in map(protocol.encode, bodies):
            fields = {"Host": "localhost", **headers, "Content-Length": len(body)}
            head = "".join(f"{name}: {value}\r\n" for name, value in fields.items())
            request = f"POST {protocol.path} HTTP/1.1\r\n{head}\r\n".encode() + body
            file.write(b"%d\n%s" % (len(request), request))
    flags = f"-t1 -c{server.load.clients} -d{seconds}s --timeout 60s"
    script = ["-s", str(HERE / "requests.lua")]
    output = _output(server, "wrk", *flags.split(), *script, server.url, "--", server.load.kind)
    return Run(**json.loads(output.splitlines()[-1]))


def _h2load(server: Server, body: bytes, seconds: int) -> Run:
    message, _ = server.launch.protocol.encode(body)
    (server.folder / "request.bin").write_bytes(GRPC_PREFIX.pack(False, len(message)) + message)
    reply_bytes = GRPC_PREFIX.size + len(server.call(body))
    log = server.folder / "calls.tsv"
    log.unlink(missing_ok=True)
    flags = (
        f"-c{GRPC_CONNECTIONS} -m{server.load.clients // GRPC_CONNECTIONS} -D{seconds} "
        f"-d request.bin -H content-type:application/grpc -H te:trailers --log-file {log.name}"
    )
    output = _output(server, "h2load", *flags.split(), server.url)
    latencies_ms = [int(line.split("\t")[2]) / 1000 for line in log.read_text().splitlines()]
    received = re.search(r"\((\d+)\) data", output)
    if not received or len(latencies_ms) < 2:
        sys.exit(f"h2load got no replies from {server.name}:\n{output}")
    # A failed call is HTTP 200 too, and h2load reads no trailers: it shows as a missing message.
    errors = max(0, len(latencies_ms) - int(received[1]) // reply_bytes)
    percentiles = statistics.quantiles(latencies_ms, n=100)
    return Run(len(latencies_ms) / seconds, percentiles[49], percentiles[98], errors)


def _output(server: Server, *command: str) -> str:
    return subprocess.check_output(command, cwd=server.folder, text=True)
