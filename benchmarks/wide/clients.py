"""The ways to load a server and to watch it."""

import contextlib
import multiprocessing
import statistics
import time
from collections.abc import Callable, Iterator, Mapping
from multiprocessing.connection import Connection
from pathlib import Path

from benchmarks.wide.server import Server, connect
from benchmarks.wide.store import run

JSON = "application/json"
_PING_EVERY_S = 0.01
_PING_LOST_AFTER_S = 3
_SCRIPT = """
local raw = io.open("request.bin", "rb"):read("*a")
wrk.format = function() return raw end
function done(all)
  local e = all.errors
  print(all.requests, all.duration, e.connect + e.read + e.write + e.status + e.timeout)
end
"""


def seconds(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def median_ms(work: Callable[[], object], times: int = 5) -> float:
    work()
    return statistics.median(seconds(work) for _ in range(times)) * 1e3


def rate(
    server: Server,
    path: str,
    body: bytes = b"x" * 100,
    headers: Mapping[str, str] = {},
    clients: int = 32,
    duration_s: int = 2,
) -> float:
    """Requests a second under wrk. Any failed request is an error."""
    framing = {"Content-Length": str(len(body))}
    if "Transfer-Encoding" in headers:
        framing, body = {}, b"%x\r\n%b\r\n0\r\n\r\n" % (len(body), body)
    fields = {"Host": "127.0.0.1", "Content-Type": "application/octet-stream"}
    fields |= {**framing, **server.key(), **headers}
    head = "".join(f"{name}: {value}\r\n" for name, value in fields.items())
    request = f"POST {path} HTTP/1.1\r\n{head}\r\n".encode() + body
    (server.home / "request.bin").write_bytes(request)
    (server.home / "load.lua").write_text(_SCRIPT)
    flags = ("-t1", f"-c{clients}", f"-d{duration_s}s", "--timeout", "30s", "-s", "load.lua")
    report = run("wrk", *flags, server.url(), cwd=server.home)
    requests, duration_us, failed = map(float, report.split()[-3:])
    if failed or not requests:
        raise RuntimeError(f"{failed:.0f} requests failed, and {requests:.0f} were answered.")
    return requests / duration_us * 1e6


def grpc_ms(server: Server, model: str, body: bytes) -> float:
    import grpc

    from mserve.api.grpc.schema import message_class

    package = "org.pytorch.serve.grpc.inference"
    message = message_class(f"{package}.PredictionsRequest")(model_name=model, input={"data": body})
    request = message.SerializeToString()
    options = [("grpc.max_receive_message_length", -1), ("grpc.enable_http_proxy", 0)]
    with grpc.insecure_channel(f"127.0.0.1:{server.ports['grpc']}", options) as channel:
        predict: grpc.UnaryUnaryMultiCallable[bytes, bytes]
        predict = channel.unary_unary(f"/{package}.InferenceAPIsService/Predictions")
        return median_ms(lambda: predict(request, timeout=60))


@contextlib.contextmanager
def pinging(server: Server) -> Iterator[Callable[[], float]]:
    """Gives a function for the worst /ping, in milliseconds, since it was last called."""
    # In a process of its own, so that this one's large copies do not count as the server's delay.
    ours, theirs = multiprocessing.Pipe()
    arguments = (server.ports["inference"], server.certificate(), server.key(), theirs)
    process = multiprocessing.get_context("spawn").Process(target=_ping, args=arguments)
    process.start()
    theirs.close()

    def worst_ms() -> float:
        ours.send(None)
        return float(ours.recv()) * 1e3

    try:
        worst_ms()
        yield worst_ms
    finally:
        process.kill()
        process.join()


def _ping(port: int, certificate: Path | None, key: dict[str, str], pipe: Connection) -> None:
    connection = connect(port, certificate)
    connection.timeout = _PING_LOST_AFTER_S

    def ping() -> None:
        try:
            connection.request("GET", "/ping", headers=key)
            connection.getresponse().read()
        except TimeoutError:  # TorchServe can leave one unanswered when a model is unregistered.
            connection.close()

    worst_s = 0.0
    while True:
        worst_s = max(worst_s, seconds(ping))
        if pipe.poll(_PING_EVERY_S):
            pipe.recv()
            pipe.send(worst_s)
            worst_s = 0.0
