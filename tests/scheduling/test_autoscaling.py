import pytest
from hypothesis import given
from hypothesis import strategies as st

from mserve.supervision.autoscaling import Autoscaler, Demand, room_for_workers

GB = 1 << 30


def test_grows_on_a_lasting_backlog_but_not_on_a_burst():
    scaler = Autoscaler(grow_above_s=0.025, shrink_after_s=15)
    backlogs = [0.5, 0, 0.5, 0.5]
    assert [scaler.wanted(Demand(2, 2, b), now) for now, b in enumerate(backlogs)] == [2, 2, 2, 4]


def test_shrinks_to_the_most_that_were_needed():
    scaler = Autoscaler(grow_above_s=0.025, shrink_after_s=3)
    busy = [1, 3, 0, 1]
    assert [scaler.wanted(Demand(8, b, 0), now) for now, b in enumerate(busy)] == [8, 8, 8, 3]


@given(st.integers(1, 40), st.integers(1, 16))
def test_steady_load_settles(clients, most):
    scaler, workers, sizes = Autoscaler(grow_above_s=0.025, shrink_after_s=15), 1, []
    for tick in range(600):
        backlog_s = max(0, clients / workers - 1) * 0.05
        wanted = scaler.wanted(Demand(workers, min(clients, workers), backlog_s), tick * 0.2)
        sizes.append(workers := max(1, min(most, wanted)))
    assert len(set(sizes[150:])) == 1


@pytest.mark.parametrize(
    "spare_cores, cores_each, spare_gb, room",
    [(0.0, 0.01, 8, 8), (0.1, 1.9, 8, 0), (0.8, 1.0, 8, 1), (14, 1.0, 3, 3), (4, 1.0, -1, 0)],
)
def test_growth_is_limited_by_cores_and_by_memory(spare_cores, cores_each, spare_gb, room):
    assert room_for_workers(spare_cores, cores_each, spare_gb * GB, GB) == room
