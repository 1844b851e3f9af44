import pytest

from mserve.errors import Unavailable
from mserve.scheduling.aggregator import FRUITLESS_WAITS
from mserve.wire import Kind
from tests.support.desk import Desk


def test_part_batch_waits_for_the_delay_and_a_full_one_does_not():
    desk = Desk(batch_size=3, max_batch_delay_ms=100)
    desk.submit("a")
    desk.tick(0.099)
    assert desk.workers[0].batches == []
    assert desk.dispatcher.wake_at == pytest.approx(0.1)
    desk.tick(0.002)
    assert desk.finish() == ["a"]
    for id in "bcd":
        desk.submit(id)
    assert desk.workers[0].batches == [["b", "c", "d"]]


def test_lone_caller_stops_paying_the_delay_until_company_comes():
    desk = Desk(batch_size=8, max_batch_delay_ms=100)
    for _ in range(FRUITLESS_WAITS):
        desk.submit()
        assert desk.workers[0].batches == []
        desk.tick(0.11)
        desk.finish()
    desk.submit("lone")
    assert desk.workers[0].batches == [["lone"]]
    desk.submit("company")
    desk.finish()
    assert desk.workers[0].batches == []


def test_kinds_and_shapes_never_share_a_batch():
    desk = Desk(workers=0, batch_size=8, max_batch_delay_ms=0)
    desk.submit("a")
    desk.submit("why", kind=Kind.EXPLAIN)
    desk.submit("wide", batch_key="other shape")
    desk.submit("b")
    desk.add_worker()
    assert [desk.finish() for _ in range(3)] == [["a", "b"], ["why"], ["wide"]]


def test_batch_size_counts_rows():
    desk = Desk(workers=0, batch_size=8, max_batch_delay_ms=0)
    for id, rows in (("a", 5), ("b", 3), ("c", 4), ("d", 5)):
        desk.submit(id, rows=rows)
    desk.add_worker()
    assert [desk.finish() for _ in range(3)] == [["a", "b"], ["c"], ["d"]]


@pytest.mark.parametrize("seconds, pause_s, sent", [(1e-5, 0, 5), (0.1, 0, 1), (1e-5, 0.01, 1)])
def test_batches_go_ahead_only_to_a_worker_that_is_quick_and_answering(seconds, pause_s, sent):
    desk = Desk()
    desk.submit()
    desk.finish(seconds=seconds)
    desk.tick(pause_s)
    for _ in range(5):
        desk.submit()
    assert len(desk.workers[0].batches) == sent


def test_queue_is_bounded_in_requests_and_in_bytes():
    desk = Desk(workers=0, job_queue_size=2, max_queue_bytes=100)
    desk.submit(body=b"x" * 90)
    with pytest.raises(Unavailable, match=r"90 bytes\. Raise job_queue_bytes"):
        desk.submit(body=b"x" * 20)
    desk.submit()
    with pytest.raises(Unavailable, match=r"2 requests\. Raise job_queue_size"):
        desk.submit()


def test_batch_larger_than_the_queue_can_still_fill():
    desk = Desk(batch_size=5, job_queue_size=2)
    for id in "abcde":
        desk.submit(id)
    assert desk.workers[0].batches == [list("abcde")]


def test_job_ticket_refuses_what_would_have_to_wait():
    desk = Desk(use_job_ticket=True)
    desk.submit()
    with pytest.raises(Unavailable, match="useJobTicket"):
        desk.submit()


def test_continuous_batch_is_joined_between_steps():
    desk = Desk(batch_size=2, continuous_batching=True)
    desk.submit("long")
    desk.submit("newcomer")
    desk.submit("third")
    desk.finish(final=False)
    requests = desk.workers[0].inbox[0].requests
    assert [(r.id, r.body) for r in requests] == [("long", None), ("newcomer", b"x")]


def test_work_in_steps_takes_turns_with_predictions():
    desk = Desk(max_batch_delay_ms=0)
    desk.submit("why", kind=Kind.EXPLAIN)
    desk.submit("why else", kind=Kind.EXPLAIN)
    desk.submit("a")
    desk.submit("b")
    turns = []
    for _ in range(6):
        is_step = desk.workers[0].inbox[0].kind is Kind.EXPLAIN
        turns += desk.finish(final=not is_step, paused=is_step)
    assert turns == ["why", "why", "a", "why", "b", "why"]
