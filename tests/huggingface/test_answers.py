"""On every path, a mixed batch gets what transformers' pipeline gives each input alone."""

import json
from itertools import pairwise

import pytest
from transformers import AutoTokenizer, pipeline

from mserve_handlers.huggingface.tuned import attention, encoder
from mserve_handlers.huggingface.tuned.kernels import Kernel

TEXTS = [
    "A quietly wonderful film.",
    "Dull.",
    "Fine.",
    "Neither as good as the book nor as bad as the trailer, it just about passes the time. " * 4,
    "Café, naïve, 映画 and 🎬 all get a token of some kind.",
    "A [PAD] in the text is not padding.",
    "A loudly terrible film.",
    "It is what it is, more or less.",
]
PAIRS = [{"text": first, "text_pair": second} for first, second in pairwise(TEXTS)]


def assert_matches_pipeline(served, folder, inputs, **parameters):
    parameters = {"top_k": None, **parameters}
    plain = pipeline("text-classification", model=str(folder), device="cpu")
    bodies = [json.dumps({"inputs": item, "parameters": parameters}).encode() for item in inputs]
    for item, (ranked,) in zip(inputs, served.batch(bodies), strict=True):
        expected = plain(item, **parameters)
        assert [entry["label"] for entry in ranked] == [entry["label"] for entry in expected]
        assert [entry["score"] for entry in ranked] == pytest.approx(
            [entry["score"] for entry in expected], abs=1e-4
        )


def test_distilbert_is_tuned_and_exact(sentiment, sentiment_folder):
    assert sentiment.describe()["path"] == "tuned"
    assert_matches_pipeline(sentiment, sentiment_folder, TEXTS + PAIRS[:2])


def test_minilm_is_tuned_and_exact_on_pairs(serve, reranker_folder):
    served = serve(reranker_folder)
    assert served.describe()["path"] == "tuned"
    assert_matches_pipeline(served, reranker_folder, PAIRS, function_to_apply="none")


@pytest.mark.parametrize(
    ("model_type", "changes", "path"),
    [
        ("bert", {}, "tuned"),
        ("bert", {"num_hidden_layers": 1, "hidden_act": "gelu_new"}, "tuned"),
        ("roberta", {}, "tuned"),
        ("xlm-roberta", {}, "tuned"),
        ("camembert", {}, "tuned"),
        ("electra", {"embedding_size": 16}, "tuned"),
        ("bert", {"is_decoder": True}, "sorted"),
        ("albert", {}, "sorted"),
        ("gpt2", {}, "sorted"),
        ("gpt2", {"pad_token_id": None}, "single"),
        ("convbert", {"embedding_size": 32}, "single"),
    ],
)
def test_each_architecture_gets_its_path(serve, tiny, model_type, changes, path):
    folder = tiny(model_type, **changes)
    served = serve(folder)
    assert served.describe()["path"] == path
    assert_matches_pipeline(served, folder, TEXTS + PAIRS)


def test_bart_takes_texts_and_pairs_in_one_batch(serve, tiny):
    sizes = {"decoder_layers": 1, "decoder_attention_heads": 2, "init_std": 0.2}
    folder = tiny("bart", eos_token_id=102, **sizes)
    assert_matches_pipeline(serve(folder), folder, TEXTS[:3] + PAIRS[:2])


@pytest.mark.parametrize("kernel", Kernel)
def test_every_kernel_is_exact(serve, tiny, monkeypatch, kernel):
    monkeypatch.setattr(encoder, "choose_kernel", lambda *_, **__: kernel)
    folder = tiny(hidden_size=64)
    served = serve(folder)
    assert kernel in served.describe()["path_detail"].split(", ")
    assert_matches_pipeline(served, folder, TEXTS)


@pytest.mark.parametrize(
    ("attend", "cause"),
    [
        (lambda _, query, *__, **___: (query.transpose(1, 2), None), "answers differed"),
        (lambda *_, **__: 1 / 0, "ZeroDivisionError"),
    ],
)
def test_a_faulty_tuned_path_is_undone(serve, tiny, monkeypatch, caplog, attend, cause):
    monkeypatch.setattr(attention, "_attend", attend)
    monkeypatch.setattr(encoder, "choose_kernel", lambda *_, **__: Kernel.FUSED)
    folder = tiny(hidden_size=64)
    served = serve(folder)
    assert served.describe()["path"] == "sorted"
    assert cause in served.describe()["path_detail"]
    assert "plain model is used" in caplog.text
    assert_matches_pipeline(served, folder, TEXTS)


@pytest.mark.parametrize(
    "head",
    [
        {"problem_type": "multi_label_classification"},
        {"problem_type": "regression", "num_labels": 1},
        {"problem_type": "regression"},
        {"num_labels": 1},
    ],
)
def test_heads_are_scored_as_the_pipeline_scores_them(serve, tiny, head):
    folder = tiny(**head)
    assert_matches_pipeline(serve(folder), folder, TEXTS[:3])


@pytest.mark.parametrize(
    "parameters", [{"top_k": 2}, {"top_k": 99}, {"function_to_apply": "sigmoid"}]
)
def test_parameters_work_as_in_the_pipeline(serve, tiny, parameters):
    folder = tiny()
    assert_matches_pipeline(serve(folder), folder, TEXTS[:3], **parameters)


@pytest.mark.parametrize(
    ("model_type", "limit", "side"), [("bert", 128, "right"), ("roberta", 127, "left")]
)
def test_truncation_keeps_what_the_pipeline_keeps(serve, tiny, model_type, limit, side):
    folder = tiny(model_type)
    AutoTokenizer.from_pretrained(folder, truncation_side=side).save_pretrained(folder)
    served = serve(folder)
    assert served.describe()["token_limit"] == limit
    long, huge = " ".join(TEXTS * 5), " ".join(TEXTS * 50)
    pairs = [("Why?", huge), (huge, long), (long, huge), (long, long)]
    plain = pipeline("text-classification", model=str(folder), device="cpu")
    for item in (long, huge, *({"text": text, "text_pair": pair} for text, pair in pairs)):
        expected = plain(item, top_k=1, truncation=True, max_length=limit)[0]
        assert served.ask(item, truncation=True) == [[pytest.approx(expected, abs=1e-4)]]


def test_a_list_that_takes_many_passes_keeps_its_order(serve, tiny):
    served = serve(tiny())
    alone = [served.ask(text)[0][0] for text in TEXTS]
    together = [best for (best,) in served.ask(TEXTS * 100)]
    assert together == [pytest.approx(best, abs=1e-4) for best in alone] * 100
