"""ONNX, TorchScript and ensembles."""

import pytest
import torch

from tests.support.server import together

BATCHES = "max_batch_size: 4 dynamic_batching { max_queue_delay_microseconds: 50000000 }\n"
ROW = [[1.0, -2.0]]


class Rows(torch.nn.Module):
    def forward(self, left: torch.Tensor, right: torch.Tensor):
        return left - right, torch.full_like(left, left.shape[0])


@pytest.fixture(scope="module")
def models(shared_repository):
    made = shared_repository
    made.onnx("negate/1/model.onnx")
    made.onnx("joined/1/model.onnx", "Softmax", axis=0)
    made.write("joined/config.pbtxt", BATCHES)
    made.onnx("by-time/1/model.onnx", shape=("time", 2))
    made.onnx("scalars/1/model.onnx", shape=("batch",))
    made.onnx("labelled/1/model.onnx", "Relu", shape=("batch", 3))
    made.write(
        "labelled/config.pbtxt", 'max_batch_size: 2 output { name: "Y" label_filename: "l" }'
    )
    made.write("labelled/l", "\ufeffcat\r\ndog\r\n")
    made.onnx("../loose-model.onnx")

    tensor = "data_type: TYPE_FP32 dims: [2]"
    inputs = "".join(f'input {{ name: "IN__{n}" {tensor} }}' for n in (1, 0))
    outputs = "".join(f'output {{ name: "OUT__{n}" {tensor} }}' for n in (1, 0))
    made.write("script/config.pbtxt", f'platform: "pytorch_libtorch" {BATCHES} {inputs} {outputs}')
    made.write("script/1/model.pt", torch.jit.script(Rows()).save_to_buffer())

    twice = ("negate", {"X": "IN"}, {"Y": "half"}), ("negate", {"X": "half"}, {"Y": "OUT"})
    made.ensemble("twice", *twice)
    thrice = ("twice", {"IN": "IN"}, {"OUT": "most"}), ("negate", {"X": "most"}, {"Y": "OUT"})
    made.ensemble("thrice", *thrice)
    made.ensemble("unbatched", *twice, config=made.tensors("IN", "OUT", dims="2"))
    made.python("tricks", "tricks.py", made.tensors(dims="-1, 2"))
    made.ensemble("inner", ("tricks", {"X": "IN"}, {"Y": "OUT"}))
    made.ensemble("outer", ("inner", {"IN": "IN"}, {"OUT": "OUT"}))
    made.server.start(*(path.name for path in made.root.iterdir()), "loose-model.onnx")
    return made


def config(models, name):
    return models.server.inference.get(f"/v2/models/{name}/config").json()


def test_onnx_requests_are_joined_by_rows_and_shared_out(models):
    shares = together(lambda rows: models.infer("joined", X=[[0.0, 0.0]] * rows)["Y"], [1, 3])
    assert shares == [[[0.25, 0.25]], [[0.25, 0.25]] * 3]  # A softmax over all four rows.


def test_first_dimension_is_a_batch_only_if_it_is_named_as_one(models):
    assert config(models, "negate")["max_batch_size"] > 1
    assert config(models, "by-time")["max_batch_size"] == 0


def test_limit_that_nobody_chose_refuses_no_request(models):
    assert models.infer("negate", X=ROW * 100) == {"Y": [[-1, 2]] * 100}


def test_scalar_rows_are_reshaped_both_ways(models):
    assert models.infer("scalars", X=[[1.0], [2.0]]) == {"Y": [[-1], [-2]]}


def test_bare_onnx_file_is_a_model(models):
    assert models.infer("loose-model", X=ROW) == {"Y": [[-1, 2]]}


def test_classification_gives_values_indexes_and_labels(models):
    fields = {"outputs": [{"name": "Y", "parameters": {"classification": 2}}]}
    assert models.infer("labelled", fields, X=[[1.0, 2.0, 0.0], [3.0, 0.0, 4.0]])["Y"] == [
        ["2.000000:1:dog", "1.000000:0:cat"],
        ["4.000000:2", "3.000000:0:cat"],
    ]


def test_torchscript_tensors_go_by_their_indexes_and_share_a_batch(models):
    def subtract(n):
        return models.infer("script", IN__1=[[1.0, 1.0]] * 2, IN__0=[[n, n]] * 2)

    assert together(subtract, [5.0, 9.0]) == [
        {"OUT__0": [[n, n]] * 2, "OUT__1": [[4, 4]] * 2} for n in (4, 8)
    ]


def test_ensembles_nest(models):
    assert models.infer("thrice", IN=ROW) == {"OUT": [[-1, 2]]}


def test_ensemble_without_batches_may_use_steps_with_them(models):
    assert models.infer("unbatched", IN=ROW[0]) == {"OUT": ROW[0]}


def test_steps_failure_carries_the_whole_path(models):
    refusal = models.refusal("outer", {"parameters": {"trick": "trip"}}, IN=ROW)
    assert refusal == (500, "outer -> inner -> tricks: KeyError: 'tripped'")
