"""How bytes become inputs and parameters."""

import contextlib
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mserve_handlers.huggingface.bodies import BadInput, Payload, read_payload

FORM = "application/x-www-form-urlencoded"
JSON = "application/json"


def read(body, content_type=None):
    return read_payload({"body": bytearray(body)}, content_type)


@pytest.mark.parametrize(
    ("body", "content_type", "text"),
    [
        (b"a=b & 100% c+d", FORM, "a=b & 100% c+d"),
        (b"A fine film.", JSON, "A fine film."),
        (b'{"plot": "thin"}', FORM, '{"plot": "thin"}'),
        (b"{sigh} not again", None, "{sigh} not again"),
        (b'{"inputs": is how it starts', "text/plain", '{"inputs": is how it starts'),
        (b'["a", "b"]', None, '["a", "b"]'),
        (b"10", FORM, "10"),
        (b'{"query": "Who?"}', "text/plain", '{"query": "Who?"}'),
        (b"\xef\xbb\xbfOne.\r\nTwo.\r\n", None, "One.\nTwo."),
        ("café".encode("latin-1"), 'Text/Plain; Charset="ISO-8859-1"', "café"),
        ("café".encode("utf-16"), "text/plain;charset=utf-16", "café"),
    ],
)
def test_text_arrives_as_written(body, content_type, text):
    assert read(body, content_type) == Payload(text)


@pytest.mark.parametrize("content_type", [None, FORM, "text/plain", "Application/JSON; v=1"])
def test_a_payload_is_read_under_any_content_type(content_type):
    body = b'\xef\xbb\xbf {"parameters": {"top_k": 2}, "inputs": [" a "], "options": {}}\r\n'
    assert read(body, content_type) == Payload([" a "], {"top_k": 2})


@pytest.mark.parametrize(
    ("body", "content_type", "cause"),
    [
        (b" \r\n", None, "empty"),
        (b"caf\xe9", None, "not utf-8"),
        ("hi".encode("utf-16le"), None, "NUL"),
        (b"hi", "text/plain; charset=klingon", "'klingon'"),
        (b"hi", "text/plain; charset=punycode", "Unknown charset"),
        (b"hi", "text/plain; charset=zlib", "Unknown charset"),
        (b"+2AA-", "text/plain; charset=utf-7", "surrogate"),
        (b'{"inputs": "cut', JSON, "JSON cannot be read"),
        (b'{"inputs": "cut', FORM, "JSON cannot be read"),
        (b'{"inputs": "\\ud800 alone"}', JSON, "JSON cannot be read"),
        (b'{"inputs": "\\udc00"}', FORM, "JSON cannot be read"),
        pytest.param(b"[" * 200_000, JSON, "nested too deeply", id="deep"),
        (b'{"text": "hi"}', "application/problem+json", 'with "inputs"'),
        (b'{"query": "Who?", "texts": ["No."]}', FORM, '"query" but no "inputs"'),
        (b'{"input": "hi"}', None, '"input" but no "inputs"'),
        (b"10", JSON, 'with "inputs"'),
        (b'{"inputs": "hi", "top_k": 2}', None, "'top_k'"),
        (b'{"inputs": "hi", "parameters": []}', JSON, "must be an object"),
    ],
)
def test_an_unreadable_body_is_told_why(body, content_type, cause):
    with pytest.raises(BadInput, match=cause):
        read(body, content_type)


def test_a_form_has_one_field_besides_parameters():
    form = "multipart/form-data; boundary=x"
    assert read_payload({"data": bytearray(b"hi")}, form) == Payload("hi")
    fields = {"data": bytearray(b"hi"), "parameters": bytearray(b'{"top_k": 2}')}
    assert read_payload(fields, form) == Payload("hi", {"top_k": 2})
    with pytest.raises(BadInput, match="2 fields"):
        read_payload({"data": bytearray(b"hi"), "top_k": bytearray(b"2")}, form)


@settings(derandomize=True, deadline=None)
@given(st.text(), st.booleans())
def test_json_carries_any_text_exactly(text, ensure_ascii):
    assert read(json.dumps({"inputs": text}, ensure_ascii=ensure_ascii).encode()) == Payload(text)


@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.binary(), st.sampled_from(["", JSON, "text/plain; charset="]), st.text(max_size=8))
def test_any_bytes_are_read_or_refused(body, content_type, suffix):
    with contextlib.suppress(BadInput):
        assert read(body, content_type + suffix).inputs.encode()
