"""What a caller gets back."""

import json

import psutil
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mserve_handlers.envelopes import wrap
from mserve_handlers.errors import PredictionException
from mserve_handlers.huggingface.passes import plan_passes


def assert_refused(result, *words, code=400):
    assert isinstance(result, PredictionException)
    assert result.error_code == code
    assert len(result.message.encode()) < 1000
    for word in words:
        assert word in result.message


def test_plain_text_gets_the_best_label(sentiment):
    assert sentiment.batch([b"A quietly wonderful film."]) == [
        [[{"label": "POSITIVE", "score": pytest.approx(1, abs=0.01)}]]
    ]


def test_the_servers_envelope_leaves_the_inference_api_alone(sentiment):
    expected = sentiment.batch([b"Superb."])
    handle = wrap("kserve", sentiment.handler.handle)
    assert handle([{"body": bytearray(b"Superb.")}], sentiment.context) == expected


def test_a_bad_request_fails_alone(sentiment):
    good, empty, long, bad = sentiment.batch([b"Superb.", b"", b"word " * 600, b"Awful."])
    assert [good[0][0]["label"], bad[0][0]["label"]] == ["POSITIVE", "NEGATIVE"]
    assert_refused(empty, "empty")
    assert_refused(long, "602 tokens", "512", "truncation")


@pytest.mark.parametrize(
    ("inputs", "parameters", "cause"),
    [
        (7, {}, "must be a string"),
        (None, {}, "must be a string"),
        ([], {}, "empty list"),
        (["fine", " "], {}, "inputs[1] has an empty text"),
        ([["a", "b"]], {}, "text_pair"),
        ({"text": "a", "text_pair": 1}, {}, "text_pair"),
        ({"text": "a", "pair": "b"}, {}, "text_pair"),
        ("fine", {"topk": 1}, "Did you mean top_k?"),
        ("fine", {"trust_remote_code": True}, "not supported. Use only function_to_apply"),
        ("fine", {"top_k": 0}, "top_k is 0"),
        ("fine", {"top_k": True}, "top_k is True"),
        ("fine", {"function_to_apply": "tanh"}, "none, sigmoid or softmax"),
        ("fine", {"truncation": "left"}, "true or false"),
        (["a"] * 1025, {}, "max_inputs"),
        (["word " * 500] * 200, {}, "max_request_tokens"),
    ],
)
def test_a_wrong_request_is_told_why(sentiment, inputs, parameters, cause):
    assert_refused(sentiment.ask(inputs, **parameters), cause)


def test_a_huge_text_is_never_tokenised_whole(sentiment):
    huge = "good " * 1_000_000
    assert_refused(sentiment.ask(huge), "5000000 characters", "in just 32768", "512", "truncation")
    assert sentiment.ask(huge, truncation=True) == sentiment.ask("good " * 510)
    assert_refused(sentiment.ask(" " * 100_000 + "good", truncation=True), "blanks")


def test_truncating_a_long_pair_takes_little_memory(sentiment):
    before = psutil.Process().memory_info().rss
    assert sentiment.ask({"text": "!" * 30_000, "text_pair": "?" * 30_000}, truncation=True)[0]
    assert psutil.Process().memory_info().rss - before < 500e6


def test_a_request_overrides_the_models_settings(serve, tiny):
    served = serve(tiny(), truncation=True, top_k=None, max_length=16)
    assert len(served.ask("word " * 20)[0]) == 3
    assert len(served.ask("word " * 20, top_k=2)[0]) == 2
    assert_refused(served.ask("word " * 20, truncation=False), "22 tokens", "16")


def test_describe_gives_the_task_labels_and_limit(sentiment):
    facts = {"task": "text-classification", "labels": ["NEGATIVE", "POSITIVE"], "token_limit": 512}
    assert json.loads(json.dumps(sentiment.describe())).items() >= facts.items()


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(st.characters(), max_size=9),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["text", "text_pair"]), inner)
    ),
    max_leaves=5,
)
PARAMETERS = st.dictionaries(st.sampled_from(["top_k", "truncation", "function_to_apply"]), JSON)


def test_any_json_gets_an_answer_or_a_400(serve, tiny):
    served = serve(tiny())

    @settings(derandomize=True, deadline=None, max_examples=200)
    @given(JSON, PARAMETERS)
    def check(inputs, parameters):
        for result in (served.ask(inputs), served.ask("fine", **parameters)):
            if not isinstance(result, list):
                assert_refused(result)

    check()


@settings(derandomize=True, deadline=None)
@given(st.lists(st.integers(1, 600)), st.integers(0, 2000))
def test_passes_hold_every_sequence_once_within_the_budget(lengths, budget):
    groups = list(plan_passes(lengths, budget))
    assert sorted(index for group in groups for index in group) == list(range(len(lengths)))
    for group in groups:
        assert len(group) == 1 or len(group) * max(lengths[i] for i in group) <= budget
