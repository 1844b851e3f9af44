import base64
import contextlib
import shutil
from pathlib import Path

import numpy as np
import pytest
import tritonclient.grpc
from hypothesis import given
from hypothesis import strategies as st
from tritonclient.grpc import service_pb2

from mserve.api.grpc import elements
from mserve.api.grpc.schema import POOL
from mserve_handlers.triton.messages import ITEM_BYTES, Tensor
from tests.grpc_api.client import PUPPET, Client
from tests.support.server import PATIENCE_S

HERE = Path(__file__).parent
STANDARD = "inference.GRPCInferenceService"
TORCHSERVE = "org.pytorch.serve.grpc.openinference.GRPCInferenceService"
INFERENCE_KEY, MANAGEMENT_KEY = "for-inference", "for-management"


@pytest.fixture(scope="module")
def server(new_shared_server):
    server = new_shared_server()
    server.configure(inference_key=INFERENCE_KEY, management_key=MANAGEMENT_KEY)
    shutil.copytree(HERE / "models", server.store, dirs_exist_ok=True)
    server.model("mirror", HERE / "handlers/v2_mirror.py")
    server.model("puppet", PUPPET)
    return server.start("all", flags=["--ncs", "--enable-model-api"])


@pytest.fixture(scope="module")
def client(server):
    return Client(server, STANDARD, key=INFERENCE_KEY)


def tensor(datatype="INT8", shape=(1, 1), name="X", **contents):
    return {"name": name, "datatype": datatype, "shape": shape, "contents": contents or None}


def asking(model, number, **parameters):
    """The fields of a ModelInferRequest with one small input."""
    kinds = {name: "bool_param" if v is True else "string_param" for name, v in parameters.items()}
    return {
        "model_name": model,
        "id": str(number),
        "inputs": [tensor(int_contents=[number])],
        "parameters": {name: {kinds[name]: value} for name, value in parameters.items()},
    }


def seen(part):
    reply = part.infer_response
    final = reply.parameters["triton_final_response"].bool_param
    return reply.id, list(b"".join(reply.raw_output_contents)), final


def assert_same_message(ours, theirs):
    assert ours.fields_by_name.keys() == theirs.fields_by_name.keys(), theirs.name
    for field in theirs.fields:
        own = ours.fields_by_name[field.name]
        facts = [(each.number, each.type, each.is_repeated) for each in (own, field)]
        assert facts[0] == facts[1], field.full_name
        if field.message_type and field.message_type.name != "ModelConfig":
            assert_same_message(own.message_type, field.message_type)


def test_the_service_is_the_one_that_tritonclient_has():
    ours = POOL.FindServiceByName(STANDARD).methods_by_name
    for theirs in service_pb2.DESCRIPTOR.services_by_name["GRPCInferenceService"].methods:
        own = ours[theirs.name]
        assert own.client_streaming == theirs.client_streaming
        assert own.server_streaming == theirs.server_streaming
        if own.input_type.name != "Unsupported":
            assert_same_message(own.input_type, theirs.input_type)
            assert_same_message(own.output_type, theirs.output_type)


@pytest.mark.parametrize("service", [STANDARD, TORCHSERVE])
def test_probes_need_no_key_and_metadata_does(server, service):
    anyone = Client(server, service)
    assert anyone.call("ServerLive").live and anyone.call("ServerReady").ready
    assert anyone.call("ServerMetadata").name == "mserve"
    assert anyone.call("ModelReady", name="mirror").ready
    assert not anyone.call("ModelReady", name="nobody").ready
    for method in ("ModelMetadata", "ModelInfer"):
        assert anyone.failure(method)[0] == "PERMISSION_DENIED"
    about = Client(server, service, key=INFERENCE_KEY).call("ModelMetadata", name="doubler")
    assert (about.versions, about.inputs[0].shape) == (["1"], [-1, -1])


def test_the_repository_needs_the_management_key(server, client):
    for method in ("RepositoryIndex", "RepositoryModelLoad", "RepositoryModelUnload"):
        code, details = client.failure(method)
        assert code == "PERMISSION_DENIED" and "management key" in details
    manager = Client(server, STANDARD, key=MANAGEMENT_KEY)
    manager.call("RepositoryModelUnload", model_name="counter")
    assert "counter" not in [m.name for m in manager.call("RepositoryIndex", ready=True).models]
    manager.call("RepositoryModelLoad", model_name="counter")
    assert "counter" in [m.name for m in manager.call("RepositoryIndex", ready=True).models]


def test_each_service_replies_in_the_form_that_its_clients_read(server, client):
    fields = {"model_name": "doubler", "inputs": [tensor(shape=[1, 2], int_contents=[3, -4])]}
    assert client.call("ModelInfer", **fields).raw_output_contents == [b"\x06\xf8"]
    typed = Client(server, TORCHSERVE, key=INFERENCE_KEY).call("ModelInfer", **fields)
    assert typed.outputs[0].contents.int_contents == [6, -8] and not typed.raw_output_contents


def test_a_torchserve_handler_sees_kserve_json(server):
    inputs = [
        tensor("FP32", [2], "a", fp32_contents=[0.1, float("inf")]),
        tensor("UINT64", [1], "b", uint64_contents=[2**64 - 1]),
        tensor("BYTES", [1], "c", bytes_contents=[b"\xff\x00"]),
    ]
    client = Client(server, TORCHSERVE, key=INFERENCE_KEY)
    reply = client.call("ModelInfer", model_name="mirror", id="7", inputs=inputs)
    a, b, c = (output.contents for output in reply.outputs)
    assert (reply.id, reply.model_name, reply.model_version) == ("7", "mirror", "1.0")
    assert a.fp32_contents == [np.float32(0.1), float("inf")]
    assert b.uint64_contents == [2**64 - 1]
    assert c.bytes_contents == [base64.b64encode(b"\xff\x00")]


def test_tritonclient_can_call_a_torchserve_handler(server):
    array = np.array([[1.5, -2], [3, 4]], np.float16)
    inputs = [
        tritonclient.grpc.InferInput(n, [2, 2], "FP16").set_data_from_numpy(array) for n in "ab"
    ]
    with tritonclient.grpc.InferenceServerClient(server.addresses["grpc_inference"]) as triton:
        result = triton.infer(
            "mirror",
            inputs,
            outputs=[tritonclient.grpc.InferRequestedOutput("b")],
            headers={"authorization": f"Bearer {INFERENCE_KEY}"},
            client_timeout=PATIENCE_S,
        )
    assert result.as_numpy("a") is None
    assert result.as_numpy("b").tolist() == array.tolist()


SHARED = {"parameters": {"shared_memory_region": {"string_param": "r"}}}


@pytest.mark.parametrize(
    ("model", "inputs", "raw", "code", "words"),
    [
        ("doubler", [tensor(int_contents=[300])], [], "INVALID_ARGUMENT", "does not fit INT8"),
        ("doubler", [tensor(fp32_contents=[1])], [], "INVALID_ARGUMENT", "from its int_contents"),
        ("doubler", [tensor("FP16")], [], "INVALID_ARGUMENT", "no raw_input_contents"),
        ("doubler", [tensor(int_contents=[1])], [b"1"], "INVALID_ARGUMENT", "both contents"),
        ("doubler", [tensor()], [b"1", b"2"], "INVALID_ARGUMENT", "1 inputs but 2"),
        ("doubler", [tensor()], [b"12"], "INVALID_ARGUMENT", "has 2 bytes"),
        ("doubler", [tensor(name="Z")], [b"1"], "INVALID_ARGUMENT", "no input named 'Z'"),
        ("doubler", [tensor() | SHARED], [], "UNIMPLEMENTED", "shared memory"),
        ("mirror", [tensor("BYTES")], [b"\x09\0\0\0ab"], "INVALID_ARGUMENT", "4-byte length"),
        ("puppet", [tensor()], [b"1"], "INTERNAL", "service_envelope=kservev2"),
        ("nobody", [], [], "NOT_FOUND", "nobody"),
    ],
)
def test_a_bad_request_is_told_what_is_wrong(client, model, inputs, raw, code, words):
    found = client.failure("ModelInfer", model_name=model, inputs=inputs, raw_input_contents=raw)
    assert found[0] == code
    assert words in found[1]


def test_what_is_unsupported_says_what_to_use(client):
    code, details = client.failure("ModelStatistics")
    assert code == "UNIMPLEMENTED" and "/metrics" in details


def test_streamed_requests_run_side_by_side_and_are_answered_in_order(client, tmp_path):
    stream, gate = client.stream("ModelStreamInfer"), str(tmp_path / "gate")
    stream.send(**asking("doubler", 1, wait_for=gate))
    stream.send(**asking("nobody", 2))
    stream.send(**asking("doubler", 3, touch=gate))
    parts = stream.finish()
    assert list(map(seen, parts)) == [("1", [2], True), ("2", [], True), ("3", [6], True)]
    assert [part.error_message for part in parts] == ["", "Model not found: nobody", ""]


def test_a_decoupled_model_waits_for_nobody_and_ends_as_asked(client, tmp_path):
    stream, gate = client.stream("ModelStreamInfer"), tmp_path / "gate"
    stream.send(**asking("doubler", 9, wait_for=str(gate)))
    stream.send(**asking("counter", 1))
    assert seen(stream.receive()) == ("1", [0], False)
    stream.send(**asking("counter", 2, triton_enable_empty_final_response=True))
    parts = [seen(stream.receive()) for _ in range(3)]
    assert parts == [("2", [0], False), ("2", [1], False), ("2", [], True)]
    gate.touch()
    assert list(map(seen, stream.finish())) == [("9", [18], True)]


@given(st.sampled_from(sorted(ITEM_BYTES)), st.binary(max_size=16), st.integers(-1, 4))
def test_any_bytes_are_refused_or_read_to_their_end(datatype, data, count):
    with contextlib.suppress(ValueError):
        found = elements.unpack(Tensor("x", datatype, (count,), memoryview(data)))
        assert len(elements.pack("x", datatype, (count,), found).data) == len(data)


@given(st.lists(st.binary(max_size=8), max_size=5))
def test_strings_are_laid_out_as_tritonclient_does(strings):
    packed = elements.pack("x", "BYTES", (len(strings),), strings)
    assert list(tritonclient.utils.deserialize_bytes_tensor(bytes(packed.data))) == strings
    assert elements.unpack(packed) == strings
