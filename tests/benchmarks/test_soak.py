import pytest

from benchmarks.soak import Usage, fault_in, quarters, still_growing


@pytest.mark.parametrize(
    ("bad", "status", "body", "fault"),
    [
        (False, 200, b'{"id": 7}', None),
        (True, 503, b"", None),
        (False, 200, b'{"id": 8}', "an innocent request got an answer that was not its own"),
        (False, 200, b'{"id', "an innocent request got an answer that was not its own"),
        (False, 503, b'{"id": 7}', "an innocent request failed"),
        (True, 200, b'{"id": 7}', "a bad request did not fail"),
    ],
)
def test_each_reply_is_matched_to_its_request(bad, status, body, fault):
    assert fault_in(7, bad, status, body) == fault


def test_warming_up_is_allowed_and_a_steady_leak_is_not():
    samples = [Usage(min(4 * at, 100), 300, 90 + at, 150) for at in range(100)]
    assert still_growing(*quarters(samples)) == ["frontend_descriptors"]
