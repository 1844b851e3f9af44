import asyncio
import json
import queue
import signal
import socket
import ssl
from types import SimpleNamespace

import grpc
import pytest
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)

from mserve.api import tls
from mserve.api.grpc import compile as protos
from mserve.api.grpc.listeners import Listeners
from mserve.config.settings import Settings
from tests.grpc_api.client import HEALTH, MANAGEMENT, PREDICTIONS, PUPPET, Client, asking, waiting
from tests.support.server import OPEN, PATIENCE_S, eventually

SERVING, NOT_SERVING = 1, 2


@pytest.fixture
def taken_port():
    with socket.socket() as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
        holder.bind(("127.0.0.1", 0))
        holder.listen()
        yield holder.getsockname()[1]


@pytest.fixture(scope="module")
def guarded(new_shared_server):
    server = new_shared_server().configure(client_stall_timeout=1)
    return server.start(server.model("puppet", PUPPET), flags=["--ncs"])


def key(server, role):
    return json.loads((server.home / "key_file.json").read_text())[role]["key"]


def run_after(server, prelude):
    """Have the server's interpreter run some code first."""
    (server.home / "site").mkdir()
    (server.home / "site/sitecustomize.py").write_text(prelude)
    server.env["PYTHONPATH"] = str(server.home / "site")


def test_the_compiled_descriptors_are_current(tmp_path):
    protos.compile_to(tmp_path / "fresh")
    is_current = (tmp_path / "fresh").read_bytes() == protos.COMPILED.read_bytes()
    assert is_current, "Run python -m mserve.api.grpc.compile"


def test_each_service_needs_its_own_key(guarded):
    inference, management = key(guarded, "inference"), key(guarded, "management")
    assert Client(guarded, key=inference).call("Predictions", **asking(data="x")).prediction == b"x"
    assert "puppet" in Client(guarded, MANAGEMENT, key=management).call("ListModels").msg
    for wrong in (None, management):
        code, details = Client(guarded, key=wrong).failure("Predictions", **asking())
        assert code == "PERMISSION_DENIED" and "inference key" in details
        with pytest.raises(grpc.RpcError, match="PERMISSION_DENIED"):
            Client(guarded, key=wrong).stream("StreamPredictions2").receive()
    refused = Client(guarded, MANAGEMENT, key=inference).failure("ListModels")
    assert refused[0] == "PERMISSION_DENIED"


def test_a_stream_does_not_outlive_its_key(guarded):
    stream = Client(guarded, key=key(guarded, "inference")).stream("StreamPredictions2")
    stream.send(**asking(data="x"))
    assert stream.receive().prediction == b"x"
    headers = {"Authorization": f"Bearer {key(guarded, 'API')}"}
    assert guarded.management.get("/token?type=inference", headers=headers).ok
    stream.send(**asking(data="y"))
    with pytest.raises(grpc.RpcError, match="PERMISSION_DENIED"):
        stream.receive()


def test_registering_needs_the_model_api(guarded):
    client = Client(guarded, MANAGEMENT, key=key(guarded, "management"))
    for method in ("RegisterModel", "UnregisterModel"):
        code, details = client.failure(method, model_name="puppet")
        assert code == "PERMISSION_DENIED" and "Model API disabled" in details


def test_probes_and_reflection_need_no_key(guarded):
    client = Client(guarded)
    assert "Healthy" in client.call("Ping").health
    for api in ("grpc_inference", "grpc_management"):
        assert Client(guarded, HEALTH, api=api).call("Check").status == SERVING
    assert Client(guarded, HEALTH).call("Check", service=PREDICTIONS).status == SERVING
    assert Client(guarded, HEALTH).failure("Check", service=MANAGEMENT)[0] == "NOT_FOUND"
    reflection = ProtoReflectionDescriptorDatabase(client.channel)
    assert {PREDICTIONS, HEALTH} <= set(reflection.get_services())
    for service in reflection.get_services():
        assert reflection.FindFileContainingSymbol(service).service


def test_a_request_that_never_arrives_is_timed_out(guarded):
    client = Client(guarded, key=key(guarded, "inference"))
    predict = client.channel.stream_unary(f"/{PREDICTIONS}/Predictions")
    with pytest.raises(grpc.RpcError, match="client_stall_timeout"):
        predict(iter(queue.SimpleQueue().get, None), metadata=client.metadata, timeout=PATIENCE_S)


def test_a_client_that_stops_reading_is_told_why_its_stream_ended(guarded):
    stream = Client(guarded, key=key(guarded, "inference")).stream("StreamPredictions2")
    for _ in range(6):
        stream.send(**asking(data=bytes(6_000_000)))
    eventually(lambda: 'StreamPredictions2 HTTP/2.0" 499' in guarded.log("access_log.log"))
    with pytest.raises(grpc.RpcError, match="client_stall_timeout"):
        stream.finish()


def test_health_follows_loading_and_a_stop_drains(server, tmp_path):
    loaded, started, gate = (tmp_path / name for name in ("loaded", "started", "gate"))
    handler = server.store / server.model("puppet", PUPPET) / "handler.py"
    held = f"\nwhile not Path({str(loaded)!r}).exists():\n    time.sleep(0.005)\n"
    handler.write_text(handler.read_text() + held)
    server.launch("puppet")
    client, health = Client(server), Client(server, HEALTH)
    watch = health.call("Watch")
    assert next(watch).status == NOT_SERVING
    assert health.call("Check", service="liveness").status == SERVING
    loaded.touch()
    assert next(watch).status == SERVING

    running = client.begin("Predictions", **asking(touch=started, wait_for=gate, data="running"))
    eventually(started.exists)
    stream = client.stream("StreamPredictions2")
    stream.send(**asking(data="queued"))
    eventually(lambda: waiting(server) == 1)
    server.process.send_signal(signal.SIGTERM)
    assert [response.status for response in watch] == [NOT_SERVING]
    assert client.failure("Predictions", **asking()) == (
        "UNAVAILABLE",
        "The server is shutting down.",
    )
    gate.touch()
    assert (running.result().prediction, stream.receive().prediction) == (b"running", b"queued")
    with pytest.raises(grpc.RpcError, match="The server is shutting down"):
        stream.receive()
    assert server.process.wait(PATIENCE_S) == 0
    assert "Traceback" not in server.console()


@pytest.mark.parametrize("has_files", [True, False])
def test_tls_uses_the_certificate_of_https(server, has_files):
    settings = {"enable_grpc_ssl": "true", "inference_address": "https://127.0.0.1:0"}
    if has_files:
        private, mark, rest = tls.key_and_chain(Settings()).partition(b"-----BEGIN CERTIFICATE")
        (server.home / "key.pem").write_bytes(private.strip().replace(b"\n", b"\r\n"))
        (server.home / "cert.pem").write_bytes(mark + rest)
        settings |= {"private_key_file": "key.pem", "certificate_file": "cert.pem"}
    server.configure(**settings).start()
    trusted = ssl.get_server_certificate(("127.0.0.1", server.inference.port)).encode()
    assert "Healthy" in Client(server, trusted=trusted).call("Ping").health
    assert "models" in Client(server, MANAGEMENT, trusted=trusted).call("ListModels").msg
    assert Client(server).failure("Ping")[0] == "UNAVAILABLE"


def test_equal_ports_share_a_listener_that_the_summary_shows(server):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    server.configure(grpc_inference_port=port, grpc_management_port=port).start()
    assert "Healthy" in Client(server).call("Ping").health
    assert "models" in Client(server, MANAGEMENT).call("ListModels").msg
    assert server.console().count(f" 127.0.0.1:{port}\n") == 2


def test_an_old_connection_is_replaced_without_losing_a_call(server):
    client = Client(server.configure(grpc_inference_max_connection_age_ms=100).start())

    def connections_seen():
        client.call("Ping")
        return {line.split()[2] for line in server.log("access_log.log").splitlines()}

    eventually(lambda: len(connections_seen()) > 1)


def test_a_chosen_port_that_is_taken_stops_the_start(server, taken_port):
    server.configure(grpc_management_port=taken_port).model("puppet", PUPPET)
    result = server.run("mserve", "start", "--foreground", "--models", "store/puppet", *OPEN)
    assert result.returncode == 1
    output = result.stdout + result.stderr
    assert f"{taken_port}: Address already in use" in output and "grpc_management_port" in output
    assert "Traceback" not in output


def test_a_default_port_that_is_taken_is_only_a_warning(taken_port, caplog):
    class Core:
        recorder = SimpleNamespace(before_reading=[], replied=lambda statuses: None)
        settings = Settings(grpc_inference_port=taken_port, grpc_management_port=taken_port)

    assert asyncio.run(Listeners(Core(), None).open()) == {}
    assert "gRPC inference is off" in caplog.text and "grpc_inference_port" in caplog.text


@pytest.mark.parametrize("enabled", ["true", "false"])
def test_rest_is_served_without_the_extra(server, enabled):
    run_after(server, "import sys; sys.modules['grpc'] = None")
    server.configure(enable_grpc=enabled).start()
    assert server.inference.get("/ping").ok
    assert "grpc_inference" not in server.addresses
    assert ("pip install 'mserve[grpc]'" in server.console()) == (enabled == "true")
