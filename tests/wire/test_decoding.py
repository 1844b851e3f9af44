import contextlib
from urllib.parse import urlencode

from hypothesis import given
from hypothesis import strategies as st
from urllib3 import encode_multipart_formdata

from mserve import frames, wire
from mserve.worker.decoding import Decoding, Incoming
from mserve.worker.encoding import encode
from mserve_handlers.context import RequestProcessor
from mserve_handlers.errors import PredictionException

TYPES = ["application/json", "text/plain", "application/x-www-form-urlencoded"]
TYPES += ["multipart/form-data", "multipart/form-data; boundary=b", ""]
PIECES = [b"--b", b"--", b"\r\n", b'Content-Disposition: form-data; name="a"', b"[", b"=", b"%"]
forms = st.dictionaries(st.text("abé &=", min_size=1).filter(str.strip), st.binary(), min_size=1)


def row_of(body, content_type):
    request = wire.Request("id", bytearray(body), content_type)
    return Incoming(0, request, wire.Kind.PREDICT, Decoding.TYPED).row


@given(forms)
def test_form_fields_arrive_byte_for_byte(fields):
    assert row_of(urlencode(fields).encode(), TYPES[2]) == fields
    assert row_of(*encode_multipart_formdata(fields, boundary="0123456789abcdef")) == fields


@given(st.lists(st.sampled_from(PIECES) | st.binary(max_size=4)), st.sampled_from(TYPES))
def test_any_body_is_decoded_or_refused_with_a_400(pieces, content_type):
    try:
        assert isinstance(row_of(b"".join(pieces), content_type), dict)
    except PredictionException as refusal:
        assert refusal.error_code == 400


anything = st.recursive(
    st.none()
    | st.floats()
    | st.integers()
    | st.text(st.characters())
    | st.binary()
    | st.builds(object),
    lambda inner: st.lists(inner) | st.dictionaries(st.text() | st.tuples(), inner),
    max_leaves=5,
)


@given(anything, anything, anything, anything)
def test_whatever_a_handler_sets_or_returns_can_be_sent(result, name, value, status):
    request = RequestProcessor({})
    with contextlib.suppress(TypeError):  # An unhashable name fails in the handler itself.
        request.add_response_property(name, value)
    request.report_status(200 if status is None else status, value)
    reply = encode(0, result, request, max_bytes=1000)
    assert frames.frame(wire.Done(1, [reply], 0.0))
    assert not any(set(text) & {"\r", "\n"} for text in [*reply.headers.values(), reply.reason])
