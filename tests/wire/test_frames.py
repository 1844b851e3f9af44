import itertools

from hypothesis import given
from hypothesis import strategies as st

from mserve import frames, wire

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


@given(
    st.lists(batches, max_size=5),
    st.lists(st.integers(0, 3000) | st.integers(0, 300_000), max_size=20),
)
def test_messages_survive_being_cut_anywhere(messages, cuts):
    writer = frames.FrameWriter()
    for message in messages:
        writer.add(message)
    stream = b"".join(writer.take())
    reader = frames.FrameReader(wire.ToWorker)
    pieces = itertools.pairwise([0, *sorted(cuts), None])
    assert [m for start, end in pieces for m in reader.feed(bytes(stream[start:end]))] == messages


def test_bodies_arrive_as_the_bytearrays_that_handlers_expect():
    batch = wire.Batch(1, wire.Kind.PREDICT, [wire.Request("a", b"body", fields={"f": b"field"})])
    (request,) = frames.FrameReader(wire.ToWorker).feed(frames.frame(batch))[0].requests
    assert type(request.body) is type(request.fields["f"]) is bytearray
