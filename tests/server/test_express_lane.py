"""The express lane and aiohttp give the same replies to the same bytes."""

import http.client
import io
import itertools
import re
import socket
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mserve.api import http1, inference
from mserve.api.routing import Router
from tests.support.server import eventually

KEY = "k" * 20
TO_AIOHTTP = b"GET /v2/health/live HTTP/1.1\r\nHost: x\r\n\r\n"
LAST = b"GET /v2/health/live HTTP/1.1\r\nHost: x\r\nConnection: close\r\n\r\n"
USUAL_LINES = ["POST /predictions/m HTTP/1.1", "PUT /predictions/m/1.0 HTTP/1.1"]
ODD_LINES = [
    "POST /predictions/absent HTTP/1.1",
    "POST /predictions/m/ HTTP/1.1",
    "POST /predictions/m/. HTTP/1.1",
    "POST /predictions/../ping HTTP/1.1",
    "POST /predictions/%6d?a=b HTTP/1.1",
    "POST /v2/models/m/infer HTTP/1.1",
    "POST /explanations/m HTTP/1.1",
    "GET /predictions/m HTTP/1.1",
]
USUAL_HEADERS = [
    "Content-Type: application/json",
    "content-type: text/plain",
    "Connection: Keep-Alive",
    "X_Under: a b",
    "explain: True",
    *(f"X-Do: {manner}" for manner in ("raise", "stream", "201", "204", "422")),
]
ODD_HEADERS = ["X-Empty:", "X-Tight:a", "X-Padded:  a ", "X-Tab: a\tb", "X-Latin: caf\xe9"]
ODD_HEADERS += ["X-Twice: 1\r\nX-Twice: 2", "Content-Encoding: gzip"]


@st.composite
def requests(draw):
    line = draw(st.sampled_from(USUAL_LINES * 12 + ODD_LINES))
    choices = st.sampled_from(USUAL_HEADERS * 4 + ODD_HEADERS)
    headers = draw(st.lists(choices, max_size=3, unique_by=lambda h: h.split(":")[0].lower()))
    key = draw(st.sampled_from([KEY] * 15 + ["wrong"]))
    pieces = st.sampled_from([b"{}", b"\r\n\r\n", b"POST /predictions/m", b"x" * 40_000])
    body = b"".join(draw(st.lists(pieces | st.binary(max_size=5), max_size=3)))
    head = [line, "Host: x", f"Authorization: Bearer {key}", *headers]
    return "\r\n".join([*head, f"Content-Length: {len(body)}", "", ""]).encode("latin-1") + body


@pytest.fixture(scope="module")
def site(new_shared_server):
    server = new_shared_server()
    server.configure(inference_key=KEY, management_key=KEY.upper(), max_request_size=100_000)
    return server.start(
        server.model("m", Path(__file__).parent / "handlers/mirror.py"), flags=["--ncs"]
    )


class Recorded(io.BytesIO):
    def makefile(self, mode):
        return self

    def close(self):
        pass


def converse(site, stream, cuts=(), prelude=b""):
    """Every reply until the server closes, less what differs from one to the next."""
    with socket.create_connection(("127.0.0.1", site.inference.port), timeout=30) as sock:
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if prelude:
            sock.sendall(prelude)
            (first := http.client.HTTPResponse(sock)).begin()
            first.read()
        for start, end in itertools.pairwise([0, *sorted(cuts), None]):
            sock.sendall(stream[start:end])
        received = Recorded(sock.makefile("rb").read())
    replies = []
    while received.tell() < len(received.getvalue()):
        (reply := http.client.HTTPResponse(received)).begin()
        try:
            body = reply.read()
        except http.client.IncompleteRead as cut:
            body = (cut.partial, "cut short")
        headers = {name.lower(): value for name, value in reply.getheaders()}
        if reply.status != 400 or "x-request-id" in headers:
            assert re.fullmatch(r"[0-9a-f-]{36}", headers.pop("x-request-id"))
        assert headers.pop("date").endswith("GMT")
        replies.append((reply.status, reply.reason, headers, body))
    return replies


@settings(max_examples=200)
@given(
    st.lists(requests(), min_size=1, max_size=4),
    st.lists(st.integers(0, 50_000), max_size=4),
    st.data(),
)
def test_both_lanes_give_the_same_replies(site, pipelined, cuts, data):
    stream = b"".join(pipelined) + LAST
    cuts += data.draw(st.lists(st.integers(0, len(stream)), max_size=2))
    # A client that leaves half-way must disturb neither.
    with socket.create_connection(("127.0.0.1", site.inference.port)) as quitter:
        quitter.sendall(stream[: data.draw(st.integers(0, len(stream)))])
    express = converse(site, stream, cuts)
    assert len(express) == len(pipelined) + 1
    assert express == converse(site, stream, cuts, prelude=TO_AIOHTTP)
    assert "mserve itself" not in site.log() and "Exception in callback" not in site.log()


def head(*lines):
    usual = ["POST /predictions/m HTTP/1.1", "Host: x", f"Authorization: Bearer {KEY}"]
    return "\r\n".join([*usual, *lines, "", ""]).encode()


def test_plain_requests_do_take_the_lane():
    parsed = http1.parse_head(Router(inference.PLAIN_ROUTES), head("Content-Length: 3"))
    assert (parsed.model, parsed.length) == ("m", 3)


@pytest.mark.parametrize(
    "framing",
    [
        ["Content-Length: 3", "Content-Length: 4"],
        ["Content-Length: 3", "Transfer-Encoding: chunked"],
        ["Content-Length: +3"],
        ["Content-Length : 3"],
        ["Content-Length: 3", " folded"],
    ],
)
def test_ambiguous_framing_is_refused(site, framing):
    (reply,) = converse(site, head(*framing) + b"abc" + LAST)
    assert reply[0] == 400


def test_failed_stream_is_cut_short_on_both_lanes(site):
    request = head("X-Do: stream and raise", "Content-Length: 0")
    (express,) = converse(site, request)
    assert express[3] == (b"onetwo", "cut short")
    assert [express] == converse(site, request, prelude=TO_AIOHTTP)
    assert "Unhandled exception" not in site.log()


def test_stalled_body_gets_a_408_on_both_lanes(server):
    server.configure(client_stall_timeout=0.2).start()
    for prelude in (b"", TO_AIOHTTP):
        with socket.create_connection(("127.0.0.1", server.inference.port), timeout=30) as sock:
            sock.sendall(prelude + head("Content-Length: 9") + b"half")
            received = bytearray()
            eventually(lambda r=received, s=sock: r.extend(s.recv(4096)) or b"client_stall" in r)
            assert b"HTTP/1.1 408" in received
