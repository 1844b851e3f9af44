import itertools
import os
from collections import deque

from hypothesis import given
from hypothesis import strategies as st

from mserve import frames, wire
from mserve.tray import TRAY_BYTES, Tray

bodies = st.binary(max_size=300) | st.binary(min_size=1).map(lambda some: some * 40_000)
requests = st.builds(
    wire.Request,
    id=st.text(),
    body=st.none() | bodies,
    content_type=st.text(),
    headers=st.lists(st.tuples(st.binary(), st.binary()), max_size=3),
    fields=st.none() | st.dictionaries(st.text(), bodies, max_size=3),
)
batches = st.builds(
    wire.Batch, st.integers(0, 2**63), st.sampled_from(wire.Kind), st.lists(requests, max_size=4)
)


def both_ends_of_a_tray():
    fd = os.memfd_create("tray")
    try:
        return Tray(fd), Tray(fd)
    finally:
        os.close(fd)


@given(
    st.booleans(),
    st.lists(batches, max_size=5),
    st.lists(st.integers(0, 3000) | st.integers(0, 300_000), max_size=20),
)
def test_messages_survive_being_cut_anywhere(has_tray, messages, cuts):
    ours, theirs = both_ends_of_a_tray() if has_tray else (None, None)
    writer = frames.FrameWriter(ours)
    for message in messages:
        writer.add(message)
    stream = b"".join(writer.take())
    reader = frames.FrameReader(wire.ToWorker, theirs)
    pieces = itertools.pairwise([0, *sorted(cuts), None])
    assert [m for start, end in pieces for m in reader.feed(bytes(stream[start:end]))] == messages


@given(st.lists(st.none() | st.integers(1, 9), max_size=40))
def test_a_body_in_the_tray_is_never_overwritten_before_its_batch_is_answered(steps):
    """A number puts a body of that many eighths of the tray, and None answers the oldest batch."""
    ours, theirs = both_ends_of_a_tray()
    unread = deque()
    for batch_id, eighths in enumerate([*steps, *[None] * len(steps)]):
        if eighths:
            body = bytes([batch_id]) * (eighths * TRAY_BYTES // 8)
            start = ours.put(batch_id, body)
            assert start is not None or unread or eighths > 8
            if start is not None:
                unread.append((batch_id, start, body))
        elif unread:
            answered, start, body = unread.popleft()
            is_intact = theirs.get(start, len(body)) == body
            assert is_intact
            ours.release(answered)


def test_bodies_arrive_as_the_bytearrays_that_handlers_expect():
    batch = wire.Batch(1, wire.Kind.PREDICT, [wire.Request("a", b"body", fields={"f": b"field"})])
    (request,) = frames.FrameReader(wire.ToWorker).feed(frames.frame(batch))[0].requests
    assert type(request.body) is type(request.fields["f"]) is bytearray
