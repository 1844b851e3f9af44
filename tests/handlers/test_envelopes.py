import asyncio
import json

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from mserve_handlers.context import Context
from mserve_handlers.envelopes import wrap
from mserve_handlers.errors import HandlerError, PredictionException
from mserve_handlers.steps import Steps
from tests.media.served import finish


def echo(items, context):
    return items


def tensor_data(items, context):
    return [item["data"] for item in items]


def instances(*items):
    return {"body": {"instances": list(items)}}


def inputs(*tensors, **fields):
    return {"body": {"inputs": list(tensors), **fields}}


def tensor(name, data, shape=(-1,), datatype="INT64"):
    return {"name": name, "datatype": datatype, "shape": list(shape), "data": data}


@pytest.fixture
def context(make_context):
    return make_context()


@pytest.mark.parametrize("name", ["json", "kserve"])
def test_each_request_gets_its_own_results_and_a_malformed_one_fails_alone(name, call, context):
    raw = bytearray(b'\xef\xbb\xbf{"instances": [3]}')
    first, bad, last = call(wrap(name, echo), context, instances(1, 2), b'{"instan', raw)
    assert (first, last) == ({"predictions": [1, 2]}, {"predictions": [3]})
    assert bad.error_code == 400


def test_an_index_in_the_context_means_the_request_that_sent_that_item(call, context):
    def handle(items, context):
        context.set_response_status(202, "Later", 2)
        context.metrics.add_counter("Seen", 1, idx=1)
        indices = range(len(items))
        return [
            (context.get_request_id(i), context.get_request_header(i, "X-Caller")) for i in indices
        ]

    _, two, one = call(wrap("kserve", handle), context, b"?", instances(0, 0), instances(0))
    assert two["predictions"] == [("id1", "caller1")] * 2
    assert one["predictions"] == [("id2", "caller2")]
    assert [context.get_response_status(i)[0] for i in range(3)] == [200, 200, 202]
    assert context.metrics.drain()[0].request_id == "id1"


def test_work_in_steps_gets_its_own_envelope_after_other_batches_have_run(call, context):
    def double(number):
        yield
        return 2 * number

    def handle(items, context):
        return [Steps(double(item["data"][0])) for item in items]

    rows = inputs(tensor("a", [1])), inputs(tensor("b", [2]), tensor("c", [3]))
    _, paused = call(wrap("kservev2", handle), context, *rows)
    call(echo, context, b"another batch")
    reply = finish(paused)
    assert reply["id"] == "id1"
    assert [(each["name"], each["data"]) for each in reply["outputs"]] == [("b", [4]), ("c", [6])]


def test_the_context_is_put_back_when_the_handler_raises(call, context):
    with pytest.raises(ZeroDivisionError):
        call(wrap("json", lambda items, _: 1 / 0), context, instances(1, 2, 3))
    assert (context.request_ids, len(context.request_processor)) == ({0: "id0"}, 1)


def test_results_that_cannot_be_matched_to_requests_are_never_shared_out(call, context):
    first_only = wrap("kserve", lambda items, _: items[:1])
    with pytest.raises(HandlerError, match="1 results for the 3 items"):
        call(first_only, context, instances(1, 2), instances(3))
    assert call(first_only, context, instances(1, 2)) == [{"predictions": [1]}]


def test_a_refused_item_fails_only_its_request(call, context):
    refusal = PredictionException("no", 422)
    handle = wrap("json", lambda items, _: [item or refusal for item in items])
    assert call(handle, context, instances(1, 0), instances(2)) == [refusal, {"predictions": [2]}]


def test_json_decodes_base64_rows_and_columns(call, context):
    seen = []
    handle = wrap("json", lambda items, _: seen.extend(items) or [b"ab", torch.ones(1)])
    reply = call(handle, context, instances({"b64": "YWI="}, {"image": {"b64": "YWI="}, "n": 1}))
    assert seen == [b"ab", {"image": b"ab", "n": 1}]
    assert reply == [{"predictions": [{"b64": "YWI="}, [1.0]]}]


def test_kserve_labels_explanations(call, context):
    assert call(wrap("kserve", echo), context, instances(1), explain="True") == [
        {"explanations": [1]}
    ]


def test_body_keeps_values_that_are_false(call, context):
    assert call(wrap("body", echo), context, 0, {"data": []}, b"x") == [0, [], b"x"]


def test_describe_and_load_calls_pass_through(call, context):
    assert call(wrap("kservev2", echo), context, {}, describe="True") == [{}]
    assert wrap("json", echo)(None, context) is None


def test_an_async_handler_stays_async(call, context):
    async def handle(items, context):
        return items

    reply = asyncio.run(call(wrap("json", handle), context, instances(1, 2)))
    assert reply == [{"predictions": [1, 2]}]


def test_v2_reshapes_inputs_and_flattens_outputs(call, context):
    seen = []
    handle = wrap("kservev2", lambda items, _: seen.extend(items) or [torch.ones(1, 2), "yes"])
    numbers, text = call(
        handle,
        context,
        inputs(tensor("x", [1, 2], (2, 1)), id="mine"),
        inputs(tensor("t", ["hello"], datatype="BYTES")),
    )
    assert [item["data"] for item in seen] == [[[1], [2]], "hello"]
    assert numbers == {
        "id": "mine",
        "model_name": "shop",
        "model_version": "2.0",
        "outputs": [tensor("x", [1.0, 1.0], (2,), "FP32")],
    }
    assert (text["id"], text["outputs"]) == ("id1", [tensor("t", ["yes"], (1,), "BYTES")])


def test_v2_gives_a_request_of_several_inputs_a_call_of_its_own(call, context):
    add = wrap("kservev2", lambda items, _: [items[0]["data"][0] + items[1]["data"][0]])
    requests = [inputs(tensor("a", [n]), tensor("b", [10 * n])) for n in (1, 2)]
    assert [r["outputs"][0]["data"] for r in call(add, context, *requests)] == [[11], [22]]


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        (tensor("x", [1, 2], (3,)), "reshape"),
        (tensor("x", ["one"]), "only numbers"),
        (tensor("x", ["a", "b"], datatype="BYTES"), "one element"),
        ({"name": "x"}, "datatype"),
    ],
)
def test_v2_names_what_is_wrong_with_an_input(bad, cause, call, context):
    (error,) = call(wrap("kservev2", tensor_data), context, inputs(bad))
    assert (error.error_code, cause in error.message) == (400, True)


KEYS = st.sampled_from(["instances", "inputs", "b64", "name", "shape", "datatype", "data", "id"])
VALUES = st.recursive(
    st.none() | st.integers() | st.floats() | st.text(max_size=4) | st.just("BYTES"),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=4),
    max_leaves=6,
)
TENSORS = st.fixed_dictionaries(dict.fromkeys(["name", "shape", "datatype", "data"], VALUES))


@settings(derandomize=True, max_examples=100, deadline=None)
@given(VALUES | st.builds(lambda t: {"inputs": [t], "instances": [t]}, TENSORS))
def test_any_body_gets_an_answer_or_a_400(call, body):
    for name in ("json", "kserve", "kservev2"):
        handle = wrap(name, lambda items, _: [1] * len(items))
        (reply,) = call(handle, Context("shop", ".", None, 1, None), json.dumps(body).encode())
        assert isinstance(reply, dict) or reply.error_code == 400
