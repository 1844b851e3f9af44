"""On a GPU, the tuned path is taken and gives the answers of the plain model on the CPU."""

import copy
import json

import pytest
import torch
from transformers import AutoTokenizer, BertForSequenceClassification, BertModel

from benchmarks.gpu import BuiltIn, make_texts, save_bert
from mserve_handlers.accelerate import accelerate

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")

# Enough for several passes, with the longest and the shortest text that the model takes.
TEXTS = [*make_texts(150), "w1 " * 510, "w1"]
ERRORS = {"float32": 1e-4, "float16": 1e-2, "bfloat16": 1e-1}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return save_bert(tmp_path_factory.mktemp("bert"), BertForSequenceClassification)


@pytest.fixture(scope="module")
def expected(folder):
    """Each text's mean hidden state, which shows a fault in any one of its tokens."""
    model, tokenizer = BertModel.from_pretrained(folder), AutoTokenizer.from_pretrained(folder)
    with torch.inference_mode():
        states = [model(**tokenizer(text, return_tensors="pt"))[0][0] for text in TEXTS]
    return torch.stack([state.mean(0) for state in states])


def assert_embeds(served, expected, error):
    # Large passes come before small ones, whose graphs then meet what those left behind.
    for start in (0, 100, 145, 151):
        found = torch.tensor([json.loads(reply) for reply in served(TEXTS[start:])])
        torch.testing.assert_close(found, expected[start:], atol=error, rtol=0)


@pytest.mark.parametrize("dtype", ERRORS)
def test_graphs_are_used_and_right(folder, expected, dtype):
    served = BuiltIn(folder, 0, {"handler": {"task": "feature-extraction", "dtype": dtype}})
    assert served.describe()["path_detail"] == "no padding, CUDA graphs"
    assert_embeds(served, expected, ERRORS[dtype])


def test_compiled_layers_run_inside_the_graphs(folder, expected):
    settings = {"task": "feature-extraction", "dtype": "float16"}
    served = BuiltIn(folder, 0, {"handler": settings, "pt2": {"compile": {"enable": True}}})
    assert served.describe()["compiled"] == "yes"
    assert "CUDA graphs" in served.describe()["path_detail"]
    assert_embeds(served, expected, ERRORS["float16"])


def test_a_classifier_scores_as_on_the_cpu(folder):
    on_gpu, on_cpu = (BuiltIn(folder, gpu, {}) for gpu in (0, None))
    assert on_gpu.describe()["path"] == "tuned"
    for ((found,),), ((best,),) in zip(on_gpu(TEXTS), on_cpu(TEXTS), strict=True):
        assert found["score"] == pytest.approx(best["score"], abs=1e-4)


def test_accelerate_takes_tensors_that_are_on_the_gpu(folder):
    plain = BertForSequenceClassification.from_pretrained(folder).cuda()
    fast = accelerate(copy.deepcopy(plain))
    assert "CUDA graphs" in fast.forward.tuned.detail
    batch = AutoTokenizer.from_pretrained(folder)(TEXTS[:32], padding=True, return_tensors="pt")
    with torch.no_grad():
        found, expected = (model(**batch.to("cuda")).logits for model in (fast, plain))
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=0)
