import json

import grpc
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.grpc_api.client import PREDICTIONS, PUPPET, Client, asking, waiting
from tests.support.server import PATIENCE_S, eventually

LIMIT = 5_000_000  # Above the 4 MiB that gRPC allows by default.


@pytest.fixture(scope="module")
def server(new_shared_server):
    server = new_shared_server().configure(max_request_size=LIMIT, job_queue_size=4)
    server.model("puppet", PUPPET)
    sequences = {"sequenceBatching": True, "sequenceMaxIdleMSec": 60_000, "maxNumSequence": 20}
    server.model("stateful", PUPPET, minWorkers=2, **sequences)
    yield server.start("all")
    assert server.stop() == 0
    assert "mserve itself" not in server.console()
    assert "grpc/" not in server.console()  # No traceback from gRPC or from our use of it.


@pytest.fixture(scope="module")
def client(server):
    return Client(server)


@pytest.fixture
def occupied(client, tmp_path):
    """Keeps the one worker busy until the function that it gives is called."""
    started, gate = tmp_path / "started", tmp_path / "gate"
    call = client.begin("Predictions", **asking(touch=started, wait_for=gate))
    eventually(started.exists)
    yield gate.touch
    gate.touch()
    call.result()


def test_ping_gives_the_json_of_rest(client):
    assert json.loads(client.call("Ping").health) == {"status": "Healthy"}


def test_inputs_reach_the_handler_undecoded_under_their_own_names(client):
    reply = client.call("Predictions", **asking(types="", data='{"a": 1}'))
    assert json.loads(reply.prediction) == {"types": "bytearray", "data": "bytearray"}


def test_the_wire_format_is_torchserves(client):
    predict = client.channel.unary_unary(f"/{PREDICTIONS}/Predictions")
    request = b"\x0a\x06puppet" + b"\x12\x031.0" + b"\x1a\x0a\x0a\x04data\x12\x02hi" + b"\x22\x01s"
    assert predict(request, timeout=PATIENCE_S) == b"\x0a\x02hi" + b"\x12\x01s"


def test_metadata_becomes_request_headers(client):
    metadata = [("x-team", "red"), ("blob-bin", b"\xff")]
    assert (
        client.call("Predictions", metadata=metadata, **asking(header="x-team")).prediction
        == b"red"
    )
    forged = client.call("Predictions", metadata=[("describe", "True")], **asking(data="plain"))
    assert forged.prediction == b"plain"


def test_the_size_limit_is_max_request_size(client):
    data = bytes(LIMIT - 100)
    assert client.call("Predictions", **asking(data=data)).prediction == data
    code, details = client.failure("Predictions", **asking(data=bytes(LIMIT)))
    assert code == "RESOURCE_EXHAUSTED" and "max_request_size" in details
    assert client.failure("Predictions", **asking(data=bytes(3 * LIMIT)))[0] == "RESOURCE_EXHAUSTED"


@pytest.mark.parametrize(
    ("fields", "code", "words"),
    [
        (asking("pupet"), "INTERNAL", "Model not found: pupet. Did you mean puppet?"),
        (asking() | {"model_version": "9"}, "INTERNAL", "Model version: 9 does not exist"),
        (asking(""), "INVALID_ARGUMENT", "model_name is required"),
        (asking(crash=""), "UNAVAILABLE", "KeyError"),
        (asking(refuse=400, data="trop tôt\n100%"), "INVALID_ARGUMENT", "trop tôt\n100%"),
        (asking(refuse=418), "FAILED_PRECONDITION", "refused"),
        (asking(refuse=502), "INTERNAL", "refused"),
        (asking(status=429, data="slow down"), "RESOURCE_EXHAUSTED", "slow down"),
        (asking(refuse=404, data="長" * 50_000), "NOT_FOUND", "長... (cut short)"),
    ],
)
def test_a_failure_has_torchserves_code_and_names_its_cause(client, fields, code, words):
    found, details = client.failure("Predictions", **fields)
    assert found == code
    assert words in details


@given(st.binary(max_size=40))
def test_any_bytes_get_an_answer_that_blames_the_request(client, request_bytes):
    with pytest.raises(grpc.RpcError) as caught:
        client.channel.unary_unary(f"/{PREDICTIONS}/Predictions")(request_bytes, timeout=PATIENCE_S)
    assert caught.value.code().name == "INVALID_ARGUMENT" or "not found" in caught.value.details()


def test_parts_arrive_while_the_handler_is_running(client, tmp_path):
    fields = asking(parts="a b", wait_for=tmp_path / "gate", data="end")
    responses = client.call("StreamPredictions", **fields)
    assert [next(responses).prediction for _ in range(2)] == [b"a", b"b"]
    (tmp_path / "gate").touch()
    assert [response.prediction for response in responses] == [b"end"]


def test_any_handler_can_be_called_either_way(client):
    assert [r.prediction for r in client.call("StreamPredictions", **asking(data="x"))] == [b"x"]
    assert client.call("Predictions", **asking(parts="a b", data="c")).prediction == b"abc"


def test_a_failure_after_some_parts_is_the_streams_status(client):
    responses = client.call("StreamPredictions", **asking(parts="a", crash=""))
    assert next(responses).prediction == b"a"
    with pytest.raises(grpc.RpcError, match="KeyError"):
        next(responses)


def test_sequences_sent_at_once_keep_their_order_and_their_state(client):
    stream = client.stream("StreamPredictions2")
    for letter in "abcdefgh":
        for sequence in ("one", "two", "three"):
            stream.send(**asking("stateful", sequence, add=letter))
    responses = stream.finish()
    for sequence in ("one", "two", "three"):
        totals = [r.prediction for r in responses if r.sequence_id == sequence]
        assert totals == [b"abcdefgh"[:n] for n in range(1, 9)]


def test_a_sequence_without_an_id_is_given_one(client):
    stream = client.stream("StreamPredictions2")
    stream.send(**asking("stateful", header="ts_request_sequence_start"))
    first = stream.receive()
    assert first.prediction == b"true" and first.sequence_id.startswith("ts-seq-")
    end = "ts_request_sequence_end"
    stream.send(**asking("stateful", first.sequence_id, header=end))
    stream.send(**asking("stateful", first.sequence_id, header=end, **{end: "True"}))
    assert [response.prediction for response in stream.finish()] == [b"None", b"true"]


def test_a_stream_reports_a_failure_in_its_place_and_stays_open(client):
    stream = client.stream("StreamPredictions2")
    for fields in (asking(data="1"), asking("nobody"), asking(refuse=400), asking(data="4")):
        stream.send(**fields)
    found = [(r.prediction, r.status.code) for r in stream.finish()]
    assert found == [(b"1", 0), (b"", 13), (b"", 3), (b"4", 0)]


def test_a_stream_that_outruns_the_queue_is_slowed_and_not_refused(client):
    stream = client.stream("StreamPredictions2")
    for number in range(200):
        stream.send(**asking(data=number))
    assert [int(response.prediction) for response in stream.finish()] == list(range(200))


@pytest.mark.parametrize("way", ["cancel", "deadline", "stream"])
def test_an_abandoned_request_never_runs(server, client, occupied, tmp_path, way):
    fields = asking(touch=tmp_path / "ran")
    if way == "stream":
        stream = client.stream("StreamPredictions2")
        stream.send(**fields)
        call = stream.responses
    else:
        call = client.begin("Predictions", timeout=1 if way == "deadline" else PATIENCE_S, **fields)
    eventually(lambda: waiting(server) == 1 or call.done())
    if way != "deadline":
        call.cancel()
    eventually(lambda: call.done() and waiting(server) == 0)
    occupied()
    client.call("Predictions", **asking())
    assert not (tmp_path / "ran").exists()


def test_a_full_queue_says_what_to_raise(server, client, occupied):
    queued = [client.begin("Predictions", **asking(data=n)) for n in range(4)]
    eventually(lambda: waiting(server) == 4)
    code, details = client.failure("Predictions", **asking())
    assert code == "INTERNAL" and "job_queue_size" in details
    occupied()
    assert [call.result().prediction for call in queued] == [b"0", b"1", b"2", b"3"]


def test_calls_are_counted_and_logged_as_over_rest(server, client):
    def counts():
        names = ("ts_inference_requests_total", "Requests2XX", "Requests4XX")
        return [sum(server.samples(name)) for name in names]

    first, second = counts(), counts()  # A scrape may count itself.
    call = client.begin("Predictions", **asking())
    assert len(dict(call.trailing_metadata())["x-request-id"]) == 36
    client.failure("Predictions", **asking(refuse=422))
    assert [c - 2 * b + a for a, b, c in zip(first, second, counts(), strict=True)] == [2, 1, 1]
    line = f'"gRPC {PREDICTIONS}/Predictions HTTP/2.0" 422 '
    eventually(lambda: line in server.log("access_log.log"))
