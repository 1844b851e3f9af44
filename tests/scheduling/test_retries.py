import pytest

from mserve.errors import ServeError
from tests.support.desk import Desk


def full_batch(ids, **settings):
    desk = Desk(batch_size=len(ids), **settings)
    for id in ids:
        desk.submit(id)
    return desk


def test_raising_batch_is_halved_until_the_guilty_request_is_alone():
    desk = full_batch("abcdefgh")
    runs = []
    while batches := desk.workers[0].batches:
        runs.append("".join(desk.finish(raises="c" in batches[0])))
    assert runs == ["abcdefgh", "abcd", "ab", "cd", "c", "d", "efgh"]
    assert [id for id in "abcdefgh" if desk.status(id) != [200]] == ["c"]


def test_request_fails_once_it_has_killed_two_workers_alone():
    desk = full_batch("ab")
    for expected in (["a", "b"], ["a"], ["a"]):
        assert desk.workers[0].batches == [expected]
        desk.start(desk.workers[0])
        desk.lose()
        desk.add_worker()
    desk.finish()
    assert (desk.status("a"), desk.status("b")) == ([500], [200])


def test_without_replays_only_requests_that_never_started_run_again():
    desk = Desk(replay_requests=False)
    desk.submit()
    desk.finish(seconds=1e-5)
    desk.submit("started")
    desk.submit("sent ahead")
    desk.start(desk.workers[0])
    desk.lose()
    assert desk.add_worker().batches == [["sent ahead"]]
    assert desk.status("started") == [500]


def test_batch_that_starts_as_the_overdue_one_ends_is_not_blamed():
    desk = Desk(response_timeout_s=1)
    desk.submit()
    desk.finish(seconds=1e-5)
    desk.submit("slow")
    desk.submit("next")
    desk.tick(2)
    desk.finish()
    desk.start(desk.workers[0])
    desk.lose()
    assert desk.add_worker().batches == [["next"]]


def test_deadline_counts_the_time_in_the_queue():
    desk = Desk(workers=0, client_timeout_ms=500)
    desk.submit("a")
    desk.tick(0.6)
    assert desk.status("a") == [504]
    assert desk.add_worker().batches == []


def test_sequence_stays_on_its_worker_and_is_told_when_that_dies():
    desk = Desk(2, sequence_batching=True, max_num_sequence=2, max_sequence_job_queue_size=2)
    first, second = desk.workers
    for id, sequence in (("a1", "a"), ("b1", "b"), ("a2", "a")):
        desk.submit(id, sequence_id=sequence)
    desk.finish(second)
    assert (first.batches, second.batches) == ([["a1"]], [])
    desk.finish(first)
    assert first.batches == [["a2"]]
    desk.lose(second)
    with pytest.raises(ServeError, match="state of sequence 'b'"):
        desk.submit(sequence_id="b")


def test_idle_sequence_gives_up_its_place():
    desk = Desk(sequence_batching=True, sequence_max_idle_ms=1000)
    desk.submit(sequence_id="a")
    desk.finish()
    with pytest.raises(ServeError, match="maxNumSequence"):
        desk.submit(sequence_id="b")
    desk.tick(1.1)
    desk.submit("b1", sequence_id="b")
    assert desk.workers[0].batches == [["b1"]]


def test_next_request_of_a_sequence_joins_its_continuous_stream():
    desk = Desk(sequence_batching=True, continuous_batching=True, batch_size=2)
    desk.submit("stream", sequence_id="a")
    desk.submit("cancel it", sequence_id="a")
    desk.finish(final=False)
    assert desk.workers[0].batches == [["stream", "cancel it"]]


def test_abandoned_retry_holds_nobody_up():
    desk = Desk()
    doomed = desk.submit("doomed")
    desk.start(desk.workers[0])
    desk.lose()
    desk.dispatcher.cancel(doomed)
    desk.submit("next")
    assert desk.add_worker().batches == [["next"]]
