"""Models that use other models: BLS calls and ensembles."""

import numpy as np
import pytest

X = {"X": np.float32([[2, 3], [4, 5]])}
SQUARES = [[4, 9], [16, 25]]


def test_bls_call_returns_the_callees_output(client):
    assert client.infer("relay", X).as_numpy("PRODUCT").tolist() == SQUARES


def test_async_bls_calls_are_in_flight_together(server):
    result = server.http.infer("fanout", {"NUMBERS": np.int32([2, 3, 4])})
    assert result.as_numpy("SQUARE").tolist() == [4, 9, 16]
    assert result.as_numpy("MATES").tolist() == [3, 3, 3]  # they met in one batch of the callee


@pytest.mark.parametrize("mistake, named", [("callee", "nobody"), ("first", "WRONG")])
def test_failed_bls_call_is_a_response_with_an_error(server, mistake, named):
    fault, message = server.http.failure("relay", X, parameters={mistake: named})
    assert fault == "server" and named in message.partition("relay saw:")[2]
    assert server.http.infer("relay", X).as_numpy("PRODUCT").tolist() == SQUARES


def test_ensemble_runs_its_steps_in_the_order_of_their_data(client):
    result = client.infer(
        "pipeline", {"A": np.float32([[1, 2], [3, 4]]), "B": np.float32([[2, 2], [1, 5]])}
    )
    assert result.as_numpy("RESULT").tolist() == [[6, 16], [12, 180]]
    assert [tensor["name"] for tensor in client.header(result)["outputs"]] == ["RESULT"]
    assert client.json("get_model_metadata", "pipeline")["platform"] == "ensemble"
