"""Python models and their calls, where mserve promises more than the compatibility suite asks."""

import math
from pathlib import Path

import pytest

from tests.support.server import eventually


@pytest.fixture(scope="module")
def models(shared_repository):
    made = shared_repository
    for name in ("tricks", "helper"):
        made.python(name, "tricks.py", made.tensors())
    decoupled = "model_transaction_policy { decoupled: true }"
    made.python("countdown", "countdown.py", made.tensors() + decoupled)
    made.python("pair", "tricks.py", made.tensors() + "instance_group { count: 2 kind: KIND_CPU }")
    made.server.model("plain", Path(__file__).parent / "models/plain_handler.py")
    made.server.start("all")
    return made


def trick(name, **more):
    return {"parameters": {"trick": name, **more}}


def test_instance_count_is_the_number_of_workers(models):
    assert (len(models.server.pids("pair")), len(models.server.pids("tricks"))) == (2, 1)


def test_exception_is_a_500_and_its_line_is_kept_for_the_operator(models):
    assert models.refusal("tricks", trick("trip"), X=[1.0]) == (500, "KeyError: 'tripped'")
    assert "1/model.py:" in str(models.server.describe("tricks"))


def test_missing_response_is_an_error_and_not_a_hang(models):
    assert (
        "in place of an InferenceResponse" in models.refusal("tricks", trick("forget"), X=[1.0])[1]
    )


def test_plain_model_may_answer_through_its_sender(models):
    assert models.infer("tricks", trick("later"), X=[1.0]) == {"Y": [7]}


def test_reserved_parameters_become_the_correlation_id_and_flags(models):
    fields = trick("sequence", sequence_id=9, sequence_end=True)
    assert models.infer("tricks", fields, X=[1.0]) == {"Y": [9, 2]}


def test_callee_may_be_named_in_bytes_and_its_response_returned_as_it_is(models):
    assert models.infer("tricks", trick("relay"), X=[3.0]) == {"Y": [3]}


def test_callees_failure_carries_the_path_of_models(models):
    refusal = models.refusal("tricks", trick("relay", then="trip"), X=[3.0])
    assert refusal == (500, "tricks -> helper: KeyError: 'tripped'")


def test_cycle_is_an_error(models):
    assert "cycle" in models.refusal("tricks", trick("relay_to_itself"), X=[1.0])[1]


def test_unchecked_failure_is_not_passed_off_as_an_empty_answer(models):
    assert "tricks -> nobody" in models.refusal("tricks", trick("copy_outputs"), X=[1.0])[1]


def test_model_that_checks_may_recover(models):
    assert models.infer("tricks", trick("recover"), X=[1.0]) == {"Y": [1]}


def test_call_to_a_torchserve_handler_says_that_it_has_no_tensors(models):
    assert "no tensors" in models.refusal("tricks", trick("relay_to_a_handler"), X=[1.0])[1]


def test_model_can_ask_whether_another_is_there(models):
    assert models.infer("tricks", trick("presence"), X=[1.0]) == {"Y": [1, 0]}


def test_stream_from_a_thread_goes_on_after_an_error(models):
    assert models.infer("tricks", trick("gather"), X=[3.0, -5.0, 1.0]) == {"Y": [3, -1, 1]}


def test_models_metrics_are_exported(models):
    models.infer("pair", X=[1.0])
    assert eventually(lambda: models.server.samples("tricks_done", by="pair")) == [1]


def test_nan_and_infinity_survive_json(models):
    body = '{"inputs": [{"name": "X", "datatype": "FP32", "shape": [2], "data": [NaN, -Infinity]}]}'
    reply = models.server.inference.post("/v2/models/tricks/infer", data=body)
    nan, infinity = reply.json()["outputs"][0]["data"]
    assert math.isnan(nan) and infinity == -math.inf


@pytest.mark.parametrize("data", [[1], [1, 2, 3], ["a", "b"], [[1], [2, 3]], [None, 1], 5])
def test_data_that_is_not_as_declared_is_refused(models, data):
    inputs = [{"name": "X", "datatype": "FP32", "shape": [2], "data": data}]
    status, message = models.refusal("tricks", {"inputs": inputs, **trick("trip")})
    assert status == 400 and "'X' is not FP32 [2]" in message


def test_number_too_large_to_pass_on_is_the_callers_fault(models):
    assert models.refusal("tricks", {"parameters": {"seed": 2**70}}, X=[1.0])[0] == 400


def test_predictions_route_says_where_tensors_go(models):
    reply = models.server.predict("tricks", data="words")
    assert reply.status_code == 400 and "/v2/models/tricks/infer" in reply.text


def test_torchserve_handler_is_served_beside_them_on_the_same_routes(models):
    assert models.post("plain", X=[1.0]).json() == {"got": "dict"}
    assert models.server.inference.get("/v2/models/plain/ready").status_code == 200


def test_management_api_can_ask_for_a_description(models):
    assert models.server.describe("tricks", customized="true")["customizedMetadata"]["input"]
