"""config.pbtxt and request bodies, however they are written."""

import contextlib
import json

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from torch.utils import dlpack
from tritonclient.grpc import model_config_pb2

from mserve.api.open_inference_body import read_request
from mserve.errors import BadRequest, InvalidModel
from mserve.models.triton import schema
from mserve.models.triton.config_file import check_tensors, parse_config, read_labels
from mserve.models.workflow_spec import read_workflow_spec
from mserve_handlers.errors import PredictionException
from mserve_handlers.triton import messages, pb_utils
from mserve_handlers.triton.arrays import DTYPES, to_array, to_tensor

CONFIG = """# Größe
backend: 'python' max_batch_size: 8
input < name: "X", data_type: TYPE_FP32, dims: 2, dims: -1 >
parameters [ { key: "k" value { string_value: "a#b" } } ]
"""


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "latin-1"])
@pytest.mark.parametrize("newline", ["\r\n", "\r", "  \n\n"])
def test_config_reads_the_same_however_it_was_saved(encoding, newline):
    config = parse_config(CONFIG.replace("\n", newline).encode(encoding), "it")
    assert config == parse_config(CONFIG.encode(), "it")
    assert config["input"][0]["dims"] == [2, -1]
    assert config["parameters"] == {"k": {"string_value": "a#b"}}


def test_value_that_is_not_utf8_is_refused_and_not_changed():
    with pytest.raises(InvalidModel, match="Save it as UTF-8"):
        parse_config(CONFIG.replace("a#b", "Zürich").encode("latin-1"), "it")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\r\n", "\r", " \r\r\n"])
def test_labels_keep_their_numbers_however_they_were_saved(tmp_path, encoding, newline):
    (tmp_path / "l").write_bytes("cat\n\ncafé\n".replace("\n", newline).encode(encoding))
    config = {"output": [{"name": "Y", "label_filename": "l"}]}
    assert read_labels(tmp_path, config) == {"Y": ["cat", "", "café"]}


def test_workflow_spec_reads_the_same_however_it_was_typed(tmp_path):
    def read(text):
        (tmp_path / "spec.yaml").write_text(text)
        spec = read_workflow_spec(tmp_path / "spec.yaml")
        return spec.nodes, spec.dag, spec.warnings

    clean = read("models: {b: {url: b.mar}}\ndag:\n  a: [b, c]")
    assert read("Models: {b: {URL: b.mar}}\nDAG:\n  a: b, c") == clean
    assert "Did you mean models?" in read("model: {b: {url: b.mar}}\ndag: {a: [b]}")[2][0]


@given(st.integers(0, len(CONFIG)), st.integers(0, 20), st.binary(max_size=8))
def test_damaged_config_is_read_or_explained(at, lost, added):
    data = CONFIG.encode()
    with contextlib.suppress(InvalidModel):
        check_tensors(parse_config(data[:at] + added + data[at + lost :], "it"))


def test_schema_has_the_fields_and_numbers_of_tritons_own():
    def compare(ours, theirs):
        for field in theirs.fields if ours.name != "Unread" else ():
            own = ours.fields_by_name[field.name]
            assert (own.number, own.type) == (field.number, field.type), field.full_name
            if field.message_type:
                compare(own.message_type, field.message_type)
            if field.enum_type:
                assert [v.name for v in own.enum_type.values] == [
                    v.name for v in field.enum_type.values
                ]

    compare(schema.ModelConfig.DESCRIPTOR, model_config_pb2.ModelConfig.DESCRIPTOR)


NUMBERS = st.sampled_from([dtype for name, dtype in DTYPES.items() if name != "BYTES"])


@given(arrays.arrays(NUMBERS, arrays.array_shapes(min_dims=0, min_side=0)), st.booleans())
def test_numbers_survive_both_forms(array, as_json):
    sent = messages.encode(messages.InferResponse([to_tensor("T", array.T, as_json)]))
    np.testing.assert_array_equal(
        to_array(messages.decode_response(sent).outputs[0]), array.T, strict=True
    )


@given(st.lists(st.binary(max_size=6), max_size=5))
def test_bytes_survive(elements):
    assert to_array(to_tensor("T", np.array(elements, dtype=object))).tolist() == elements


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=3),
    max_leaves=5,
)


@given(st.sampled_from(list(DTYPES)), VALUES)
def test_any_json_data_gives_the_declared_array_or_a_400(datatype, data):
    body = json.dumps({"inputs": [{"name": "X", "datatype": datatype, "shape": [2], "data": data}]})
    try:
        array = to_array(read_request(body.encode(), None).inputs[0])
    except PredictionException as refusal:
        assert refusal.error_code == 400
    else:
        assert (array.shape, array.dtype) == ((2,), DTYPES[datatype])


@pytest.mark.parametrize(
    "datatype, data", [("INT32", "[1.5]"), ("UINT8", "[256]"), ("BOOL", "[2]"), ("FP16", "[70000]")]
)
def test_value_is_never_changed_to_fit_its_type(datatype, data):
    with pytest.raises(PredictionException):
        to_array(messages.Tensor("X", datatype, (1,), memoryview(data.encode()), True))


HEAD = (
    b'{"inputs":[{"name":"X","datatype":"BYTES","shape":[1],"parameters":{"binary_data_size":5}}]}'
)


@given(st.integers(0, 100), st.integers(0, 3), st.binary(max_size=3), st.text("0129-²", max_size=3))
def test_damaged_body_is_read_or_refused(at, lost, added, length):
    body = HEAD + b"\1\0\0\0x"
    with contextlib.suppress(BadRequest):
        messages.encode(
            read_request(body[:at] + added + body[at + lost :], length or str(len(HEAD)))
        )


def test_dlpack_works_with_torch_as_a_capsule_or_an_object():
    source = torch.arange(6.0).reshape(2, 3)
    for offered in (source, dlpack.to_dlpack(source), source.clone().requires_grad_()):
        tensor = pb_utils.Tensor.from_dlpack("T", offered)
        assert torch.equal(torch.from_dlpack(tensor), source)
        assert torch.equal(dlpack.from_dlpack(tensor.to_dlpack()), source)
