import pytest
from hypothesis import given
from hypothesis import strategies as st

from mserve.cli.attributions import Pixels, Words, attributions
from mserve.cli.rates import Spread, with_rates

SCORED = {"words": ["a", "b"], "importances": [1, -0.5]}
PAIRS = [("a", 1), ("b", -0.5)]


@pytest.mark.parametrize(
    ("reply", "found"),
    [
        (SCORED | {"target": {"word": 1, "label": "LOC"}}, [Words("Why b is LOC", PAIRS)]),
        (SCORED | {"target": {"answer": "b"}}, [Words("Why b", PAIRS)]),
        ({"explanations": [SCORED]}, [Words("", PAIRS)]),
        (
            {"words": ["a", "b"], "importances_answer_end": [1, -0.5]},
            [Words("The answer's end", PAIRS)],
        ),
        ({"target": {"label": "cat"}, "importances": [[1, -2]]}, [Pixels("Why cat", [[1, 2]])]),
        ([[[1, -2]], [[3, 4]]], [Pixels("", [[4, 6]])]),
        (SCORED | {"importances": [1]}, []),
        ([[1, 2], [3]], []),
    ],
)
def test_each_handler_s_explanation_is_understood(reply, found):
    assert attributions(reply) == found


KEYS = st.sampled_from(["words", "importances", "target", "explanations", "word", "label"])
LEAVES = st.none() | st.integers() | st.floats() | st.text(max_size=2)


@given(st.recursive(LEAVES, lambda inner: st.lists(inner) | st.dictionaries(KEYS, inner)))
def test_any_reply_gives_something_to_draw_or_nothing(reply):
    for found in attributions(reply):
        assert found.scored if isinstance(found, Words) else found.strength[0]


def test_a_quantile_lies_within_its_bucket():
    assert Spread([0, 10, 0], 0).quantile(0.5, [1, 3]) == 2
    assert Spread([1, 0, 9], 0).quantile(0.99, [1, 3]) == 3
    assert Spread([0, 0, 0], 0).quantile(0.99, [1, 3]) is None


def snapshot(clock, requests, seconds):
    names = ("requestSeconds", "queueSeconds", "batchSize")
    histograms = {name: {"counts": [requests, 0], "sum": seconds} for name in names}
    model = {"name": "m", "version": "1", "counts": {"requests": requests}}
    models = [model | {"histograms": histograms}]
    return {"clock": clock, "bounds": {"seconds": [1]}, "models": models}


def test_rates_are_of_the_interval_and_survive_a_model_s_replacement():
    recent = with_rates(snapshot(5, 100, 1), snapshot(7, 110, 6))["models"][0]["recent"]
    assert (recent["requestsPerSecond"], recent["meanSeconds"]) == (5, 0.5)
    recent = with_rates(snapshot(5, 100, 1), snapshot(7, 4, 1))["models"][0]["recent"]
    assert (recent["requestsPerSecond"], recent["meanSeconds"]) == (2, 0.25)
