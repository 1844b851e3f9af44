"""Each task's parameters and refusals, on small models."""

import json

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import modules
from transformers import (
    AutoModel,
    AutoModelForMaskedLM,
    AutoModelForQuestionAnswering,
    AutoModelForTokenClassification,
    pipeline,
)

from mserve_handlers.errors import HandlerError, PredictionException
from mserve_handlers.huggingface.settings import Settings

TEXTS = ["Babbage's unbuildable engine 🎬 stayed in Marylebone.", "No.", "It rained on Tuesday."]
LONG = " ".join(TEXTS * 12)
FAMILIES = ["bert", "distilbert", "roberta", "xlm-roberta"]
TAGS = {"num_labels": 4, "id2label": dict(enumerate(["O", "B-PER", "I-PER", "LOC"]))}
NLI = {"id2label": dict(enumerate(["entailment", "neutral", "contradiction"]))}
HEADS = {
    "token-classification": {"auto_class": AutoModelForTokenClassification, **TAGS},
    "question-answering": {"auto_class": AutoModelForQuestionAnswering, "num_labels": 2},
    "fill-mask": {"auto_class": AutoModelForMaskedLM},
    "zero-shot-classification": NLI,
    "feature-extraction": {"auto_class": AutoModel},
    "text-ranking": {"num_labels": 1},
}
GOOD = {
    "token-classification": "No.",
    "question-answering": {"question": "When?", "context": TEXTS[2]},
    "fill-mask": "It [MASK].",
    "zero-shot-classification": "No.",
    "feature-extraction": "No.",
    "text-ranking": {"query": "When?", "texts": TEXTS},
}


@pytest.fixture(scope="module")
def folders(tiny):
    return {task: tiny(**head) for task, head in HEADS.items()}


@pytest.fixture(scope="module")
def tasks(serve, folders):
    return {task: serve(folder, candidate_labels="a, b") for task, folder in folders.items()}


def close_to(expected):
    if isinstance(expected, list):
        return [close_to(item) for item in expected]
    return pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("family", FAMILIES[1:])
@pytest.mark.parametrize("task", list(HEADS)[:3])
def test_every_family_is_tuned_for_every_head(serve, tiny, family, task):
    served = serve(tiny(family, **HEADS[task]))
    assert served.describe().items() >= {"task": task, "path": "tuned"}.items()


@pytest.mark.parametrize("strategy", ["none", "simple", "first", "average", "max"])
def test_entities_are_the_pipelines(tasks, folders, strategy):
    served = tasks["token-classification"]
    plain = pipeline("token-classification", str(folders["token-classification"]))
    plain.tokenizer.model_max_length = 128
    options = {"aggregation_strategy": strategy, "ignore_labels": ["LOC"]}
    assert served.ask(TEXTS, **options) == close_to(plain(TEXTS, **options))
    assert served.ask(LONG, truncation=True, **options) == close_to(plain(LONG, **options))
    if strategy != "none":
        assert served.ask(LONG, stride=9, **options) == close_to(plain(LONG, stride=9, **options))


def test_masks_are_the_pipelines(tasks, folders):
    plain = pipeline("fill-mask", str(folders["fill-mask"]))
    texts = ["It [MASK] on [MASK], as ever.", "[MASK]."]
    for options in ({"top_k": 2}, {"targets": ["Rained", "snow"]}):
        assert tasks["fill-mask"].ask(texts, **options) == close_to(plain(texts, **options))


def test_a_template_is_only_text(tasks, folders):
    served = tasks["zero-shot-classification"]
    found = served.ask("No.", candidate_labels=["B}"], hypothesis_template="{0.x} Is {}")
    logits = served.ask(
        {"text": "No.", "text_pair": "{0.x} Is B}"}, function_to_apply="none", top_k=3
    )
    by_label = {entry["label"]: entry["score"] for entry in logits[0]}
    odds = np.exp(by_label["entailment"] - by_label["contradiction"])
    assert found == close_to([{"label": "B}", "score": odds / (1 + odds)}])


def test_answers_are_distinct_whole_words_from_any_window(tasks):
    served = tasks["question-answering"]
    answers = served.ask({"question": "Who?", "context": LONG}, top_k=100, max_answer_len=2)
    assert len({(answer["start"], answer["end"]) for answer in answers}) == 100
    assert max(answer["end"] for answer in answers) > 0.9 * len(LONG)
    for answer in answers:
        assert answer["answer"] == LONG[answer["start"] : answer["end"]]
        assert not LONG[max(answer["start"] - 1, 0) :][:2].isalpha() or answer["start"] == 0
    answers = served.ask(
        {"question": "Who?", "context": "No"}, top_k=5, handle_impossible_answer=True
    )
    assert {answer["answer"] for answer in answers} == {"No", ""}


@pytest.mark.parametrize(
    ("family", "modes", "include_prompt"),
    [
        ("bert", "cls", True),
        ("roberta", ["max", "mean_sqrt_len_tokens", "weightedmean", "lasttoken"], False),
        ("mpnet", "mean", True),
    ],
)
def test_vectors_follow_the_saved_stages(serve, tiny, tmp_path, family, modes, include_prompt):
    pooling = modules.Pooling(32, modes, include_prompt=include_prompt)
    stages = [
        modules.Transformer(str(tiny(family, AutoModel)), max_seq_length=40),
        pooling,
        modules.Dense(pooling.get_embedding_dimension(), 16, use_residual=True),
        modules.Normalize(),
        modules.Dense(16, 8, bias=False, activation_function=torch.nn.Identity()),
    ]
    prompts = {"Query": "find this: ", "passage": "text: "}
    plain = SentenceTransformer(modules=stages, prompts=prompts, default_prompt_name="passage")
    plain.save(str(tmp_path), create_model_card=False)
    served = serve(tmp_path, truncation=True)
    for options in ({}, {"prompt_name": "Query"}):
        expected = plain.encode([*TEXTS, LONG], batch_size=1, **options)
        assert np.array(served.ask([*TEXTS, LONG], **options)) == pytest.approx(expected, abs=1e-4)


def test_the_encoder_may_be_in_a_folder_of_its_own(serve, folders, tmp_path):
    encoder = modules.Transformer(str(folders["feature-extraction"]))
    plain = SentenceTransformer(modules=[encoder, modules.Pooling(32, "max")])
    plain.save(str(inner := tmp_path / "0_Transformer"), create_model_card=False)
    (inner / "1_Pooling").rename(tmp_path / "1_Pooling")
    stages = json.loads((inner / "modules.json").read_text())
    stages[0]["path"] = inner.name
    (tmp_path / "modules.json").write_text(json.dumps(stages))
    assert np.array(serve(tmp_path).ask(TEXTS)) == pytest.approx(plain.encode(TEXTS), abs=1e-4)


def test_truncation_may_keep_the_end(tasks):
    served = tasks["feature-extraction"]
    kept = served.ask("no " * 200 + "yes " * 126, truncate=True, truncation_direction="Left")
    assert kept == served.ask("yes " * 126) == served.ask("yes " * 126 + "no", truncate=True)


def test_a_stage_that_would_be_skipped_is_refused(serve, tiny):
    folder = tiny(auto_class=AutoModel)
    (folder / "modules.json").write_text('[{"path": "1", "type": "sentence_transformers.LSTM"}]')
    with pytest.raises(HandlerError, match="LSTM"):
        serve(folder)


@pytest.mark.parametrize(
    ("task", "inputs", "parameters", "cause"),
    [
        ("token-classification", LONG, {}, '"stride"'),
        ("token-classification", LONG, {"stride": 126}, "Lower the stride"),
        ("token-classification", LONG * 9, {"stride": 125}, "max_request_tokens"),
        ("question-answering", "Who?", {}, '"context"'),
        ("question-answering", {"question": LONG, "context": "No."}, {}, "question has"),
        ("question-answering", {"question": "?", "context": "a " * 10**6}, {}, "characters"),
        ("question-answering", GOOD["question-answering"], {"max_seq_len": 999}, "at most 128"),
        ("fill-mask", "No.", {}, "[MASK]"),
        ("fill-mask", LONG + "[MASK]", {"truncation": True}, "no mask in its first 128"),
        ("fill-mask", "[MASK]", {"targets": ["unbuildable"]}, "not one token"),
        ("fill-mask", "[MASK] " * 99, {"top_k": None}, "Lower top_k"),
        ("zero-shot-classification", "No.", {"candidate_labels": " ,"}, "no labels"),
        ("zero-shot-classification", "No.", {"hypothesis_template": "It"}, "{} where"),
        ("feature-extraction", "No.", {"dimensions": 33}, "have 32"),
        ("feature-extraction", "No.", {"prompt_name": "query"}, "no prompt"),
        ("text-ranking", {"query": "Who?", "documents": ["No.", 1]}, {}, "documents[1]"),
        ("text-ranking", {"query": "Who?"}, {}, '"documents"'),
    ],
    ids=lambda value: str(value)[:24],
)
def test_a_bad_request_fails_alone(tasks, task, inputs, parameters, cause):
    good = json.dumps({"inputs": GOOD[task]}).encode()
    bad = json.dumps({"inputs": inputs, "parameters": parameters}).encode()
    before, refusal, after = tasks[task].batch([good, bad, good])
    assert (refusal.error_code, cause in refusal.message) == (400, True), refusal.message
    assert not any(isinstance(reply, PredictionException) for reply in (before, after))


def test_a_route_takes_only_its_own_task(tasks):
    request = b'{"model": "m", "query": "Who?", "texts": ["No."], "return_documents": true}'
    (reply,) = tasks["text-ranking"].batch([request], {"url_path": "v1/rerank"})
    assert (reply["results"][0]["document"], reply["usage"]) == (
        {"text": "No."},
        {"total_tokens": 7},
    )
    (refusal,) = tasks["feature-extraction"].batch([request], {"url_path": "v1/rerank"})
    assert "Use /v1/embeddings" in refusal.message


KEYS = ["question", "context", "query", "texts", "text", "source_sentence", "sentences", "input"]
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-1, 3) | st.integers() | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(KEYS), inner),
    max_leaves=4,
)


@settings(max_examples=40)
@given(VALUES)
def test_any_json_gets_an_answer_or_a_400(tasks, value):
    for task, served in tasks.items():
        replies = [served.ask(value)]
        replies += [served.ask(GOOD[task], **{key: value}) for key in Settings.__struct_fields__]
        for route in ("v1/embeddings", "v1/rerank"):
            replies += served.batch([json.dumps(value).encode()], {"url_path": route})
        assert {getattr(reply, "error_code", 400) for reply in replies} == {400}
