"""Cases that time requests to a model that is already loaded."""

import json
import socket
import threading
from collections.abc import Iterator, Mapping
from typing import Any

from benchmarks.wide.clients import JSON, grpc_ms, median_ms, rate
from benchmarks.wide.figure import Figure
from benchmarks.wide.server import Server

_LARGE = 50 * 10**6


def _warm_rate(server: Server, path: str, **options: Any) -> float:
    rate(server, path, **options, duration_s=3 if server.is_peer else 1)  # The JVM warms slowly.
    server.predict("length")  # Queues behind what wrk left unanswered.
    return rate(server, path, **options)


def small(
    label: str, server: Server, headers: Mapping[str, str] = {}, clients: int = 32
) -> Iterator[Figure]:
    body = json.dumps({"text": "x" * 90}).encode()
    options = {"body": body, "headers": {"Content-Type": JSON, **headers}, "clients": clients}
    yield Figure(label, _warm_rate(server, server.load("length"), **options), "req/s")


def large_json(server: Server) -> Iterator[Figure]:
    body = json.dumps([[n / 7] * 50 for n in range(1150)]).encode()
    options = {"body": body, "headers": {"Content-Type": JSON}, "clients": 4}
    value = _warm_rate(server, server.load("length"), **options)
    yield Figure("JSON, 1 MB of numbers", value, "req/s", 1e3 / median_ms(lambda: json.loads(body)))


def images(server: Server) -> Iterator[Figure]:
    part = b'--edge\r\nContent-Disposition: form-data; name="data"; filename="a.jpg"\r\n'
    body = part + b"Content-Type: image/jpeg\r\n\r\n" + server.store.jpeg + b"\r\n--edge--\r\n"
    kind, path = "multipart/form-data; boundary=edge", server.load("resnet")
    median_ms(lambda: server.predict("resnet", body, kind))
    value = rate(server, path, body, {"Content-Type": kind}, clients=4, duration_s=3)
    yield Figure("Multipart JPEG, ResNet-18", value, "req/s")


def streaming(server: Server) -> Iterator[Figure]:
    value = rate(server, server.load("stream"), clients=4)
    yield Figure("Streams of 100 parts", value, "req/s")


def workflow(server: Server) -> Iterator[Figure]:
    server.call("management", "POST", f"/workflows?url={server.store.workflow}")
    median_ms(lambda: server.call("inference", "POST", "/wfpredict/diamond", b"x"), times=50)
    yield Figure("Workflow of four nodes", rate(server, "/wfpredict/diamond", clients=8), "req/s")


def overlap(server: Server) -> Iterator[Figure]:
    for model, label, ideal in (("steps", "off", 25), ("overlapped", "on", 50)):
        value = rate(server, server.load(model), clients=8)
        yield Figure(f"Two 20 ms steps, overlapSteps {label}", value, "req/s", ideal)


def large(protocol: str, direction: str, server: Server) -> Iterator[Figure]:
    inward = direction == "body"
    model, body = ("length", b"x" * _LARGE) if inward else ("filler", b"%d" % _LARGE)
    server.load(model)
    if protocol == "gRPC":
        value = grpc_ms(server, model, body)
    else:
        value = median_ms(lambda: server.predict(model, body))
    yield Figure(f"50 MB {direction}, {protocol}", value, "ms", 2 * _one_hop_ms())


def _one_hop_ms() -> float:
    """A large body makes two such hops: between client and frontend, and frontend and worker."""
    body, (near, far) = b"x" * _LARGE, socket.socketpair()

    def hop() -> None:
        threading.Thread(target=near.sendall, args=(body,)).start()
        far.recv(_LARGE, socket.MSG_WAITALL)

    with near, far:
        return median_ms(hop, times=3)
