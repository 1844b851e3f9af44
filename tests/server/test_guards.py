"""Hostile or careless clients get a quick refusal, and everyone else carries on."""

import gzip
import http.server
import json
import socket
import threading

import psutil
import pytest
import requests

from mserve.api.inflate import inflate
from mserve.errors import BadRequest, TooLarge
from tests.support.server import eventually


def connect(server, text=b""):
    sock = socket.create_connection(("127.0.0.1", server.inference.port), timeout=30)
    sock.sendall(text)
    return sock


def post(body, length=None, extra=""):
    body = json.dumps(body).encode() if isinstance(body, dict) else body
    head = f"POST /predictions/m HTTP/1.1\r\nHost: x\r\nContent-Type: application/json\r\n{extra}"
    return f"{head}Content-Length: {length or len(body)}\r\n\r\n".encode() + body


def test_size_limits_name_the_size_the_limit_and_the_setting(new_server, handlers):
    size = 16 << 20
    asks = ({"do": "big", "size": size}, {"do": "state", "tag": "x" * size})
    strict = new_server()
    strict.start(strict.model("m", handlers / "puppet.py"))
    workers = strict.pids("m")
    reply, request = (strict.predict("m", json=ask).json()["message"] for ask in asks)
    assert "16,777,216 bytes" in reply and "6,553,500" in reply and "max_response_size" in reply
    assert "16,777,2" in request and "6,553,500" in request and "max_request_size" in request
    assert strict.pids("m") == workers

    roomy = new_server().configure(max_request_size="20MB", max_response_size="20MB")
    roomy.start(roomy.model("m", handlers / "puppet.py"))
    assert [roomy.predict("m", json=ask).status_code for ask in asks] == [200, 200]


def test_bad_bodies_fail_alone(server, puppet):
    server.start(puppet())
    workers = server.pids("m")
    as_json = {"Content-Type": "application/json"}
    for body, headers, status, words in [
        (b'{"do": "cut', as_json, 400, "not valid JSON"),
        (b"[" * 1_000_000, as_json, 400, "nested too deeply"),
        (b"\xff\xfe", {"Content-Type": "text/plain"}, 400, "not valid UTF-8"),
        (b"--a\r\n", {"Content-Type": "multipart/form-data; boundary=a"}, 400, "multipart"),
        (iter([bytes(1 << 20)] * 8), {}, 413, "max_request_size"),
    ]:
        reply = server.predict("m", data=body, headers=headers)
        assert (reply.status_code, words in reply.text) == (status, True), reply.text
    assert server.pids("m") == workers


def test_inflating_is_bounded_and_checked():
    assert inflate(gzip.compress(b"text"), "GZip", 4) == b"text"
    with pytest.raises(TooLarge):
        inflate(gzip.compress(bytes(100 << 20)), "gzip", 1 << 20)
    for body in (b"not gzip", gzip.compress(b"text")[:-5]):
        with pytest.raises(BadRequest, match="gzip"):
            inflate(body, "gzip", 100)


def test_oversized_body_is_refused_before_it_is_sent(server, puppet):
    server.start(puppet())
    expect = "Expect: 100-continue\r\n"
    with (
        connect(server, post(b"", 10**9, expect)) as big,
        connect(server, post(b"", 2, expect)) as small,
    ):
        assert big.recv(100).startswith(b"HTTP/1.1 413")
        assert small.recv(100).startswith(b"HTTP/1.1 100")
        small.sendall(b"{}")
        assert small.recv(100).startswith(b"HTTP/1.1 200")


def test_overload_is_refused_in_its_own_words_while_health_answers(server, puppet, gate, later):
    server.start(puppet(jobQueueSize=10))
    later(server.predict, "m", json=gate.hold)
    gate.wait_until_entered()
    calls = [later(server.predict, "m", json={}) for _ in range(50)]
    eventually(lambda: sum(call.done() for call in calls) == 40)
    assert all("is full" in call.result().text for call in calls if call.done())
    assert server.inference.get("/ping").ok
    gate.open()
    assert sum(call.result().ok for call in calls) == 10


def test_requests_of_clients_that_left_are_never_run(server, puppet, gate, later):
    server.start(puppet())
    later(server.predict, "m", json={**gate.hold, "tag": "first"})
    gate.wait_until_entered()

    def pending():
        return server.describe("m")["jobQueueStatus"]["pendingRequests"]

    quitters = [connect(server, post({"tag": "gone"})) for _ in range(10)]
    eventually(lambda: pending() == 10)
    for sock in quitters:
        sock.close()
    eventually(lambda: pending() == 0)
    gate.open()
    assert server.predict("m", json={"tag": "last"}).json()["seen"] == ["first", "last"]


def test_deadline_is_answered_while_the_worker_is_still_busy(server, puppet, gate):
    server.start(puppet(clientTimeoutInMills=200))
    running, queued = server.predict("m", json=gate.hold), server.predict("m", json={})
    assert (running.status_code, queued.status_code) == (504, 504)
    assert "still queued" in queued.text


def test_stalled_clients_are_dropped(server, puppet):
    server.configure(client_stall_timeout=0.3).start(puppet())
    with (
        connect(server) as silent,
        connect(server, b"POST /predictions/m HTTP/1.1\r\nHo") as mid_headers,
        connect(server, post(b"{", 100)) as mid_body,
        connect(server, b"GET /ping HTTP/1.1\r\nHost: x\r\n\r\n") as second_time,
    ):
        second_time.recv(4096)
        second_time.sendall(b"GET /ping HT")
        assert b"HTTP" not in second_time.makefile("rb").read()
        assert silent.recv(100) == b""
        assert mid_headers.recv(100)[:12] in (b"", b"HTTP/1.1 408")
        assert mid_body.recv(100).startswith(b"HTTP/1.1 408")


def test_client_that_never_reads_its_stream_holds_up_nobody(server, puppet):
    server.start(puppet())
    with connect(server, post({"do": "stream", "parts": 1000, "size": 1 << 20, "tag": "flood"})):
        eventually(lambda: "flood" in server.predict("m", json={}).json()["seen"])
        assert psutil.Process(server.process.pid).memory_info().rss < 400 << 20


def test_failed_stream_is_cut_short_and_not_replayed(server, puppet):
    server.start(puppet())
    ask = {"do": "stream", "parts": 2, "then": {"do": "exit"}}
    received = []
    with pytest.raises(requests.exceptions.ChunkedEncodingError):
        received.extend(server.predict("m", json=ask, stream=True).iter_content(None))
    assert b"".join(received) == b"xx"
    assert server.samples("mserve_retries_total") == [0]


def test_users_text_stays_text(server, puppet):
    server.start(puppet())
    forged = "2030-01-01T00:00:00,000 ERROR forged"
    assert server.register("m", model_name=f"a\n{forged}").status_code == 400
    assert server.predict(f"a%0A{forged}").status_code == 404
    server.predict("m", json={"do": "fail", "message": f"\n{forged}\x1b[2J"})
    server.predict("m", json={"do": "say", "text": f"\r{forged}\n{forged}"})
    server.predict("m", json={"do": "count", "name": "odd name\n", "label": 'a"\nb 1'})
    assert 'odd_name_{Hostname="' in (page := server.metrics.get("/metrics").text)
    assert r'Shop="a\"\nb 1"' in page
    server.stop()
    for name in ("ts_log.log", "model_log.log", "access_log.log"):
        assert "forged" in server.log(name) and "\x1b" not in server.log(name)
        assert not any(line.startswith("2030") for line in server.log(name).splitlines())


def test_clients_cannot_forge_the_servers_headers(server, tmp_path):
    handler = tmp_path / "headers.py"
    handler.write_text(
        "def handle(data, context):\n"
        "    return data and [[context.get_request_header(0, h) for h in ('describe', 'explain')]]"
    )
    server.start(server.model("m", handler))
    forged = {"describe": "True", "Explain": "True"}
    assert server.predict("m", headers=forged).json() == [None, "False"]


def test_full_disk_costs_the_logs_but_no_request(server, puppet):
    (server.home / "logs").mkdir()
    for name in ("ts_log.log", "model_log.log", "access_log.log"):
        (server.home / "logs" / name).symlink_to("/dev/full")
    server.start(puppet())
    assert all(server.predict("m", json={"do": "say", "text": "hi"}).ok for _ in range(20))
    assert server.stop() == 0
    assert server.console().count("No space left on device") == 3


@pytest.fixture
def web(tmp_path):
    """Serves tmp_path on loopback. /go/X redirects to /X."""

    class Files(http.server.SimpleHTTPRequestHandler):
        def __init__(self, *arguments):
            super().__init__(*arguments, directory=tmp_path)

        def do_GET(self):
            site.asked.append(self.path)
            if "/go/" not in self.path:
                return super().do_GET()
            self.send_response(302)
            self.send_header("Location", "/" + self.path.partition("/go/")[2])
            return self.end_headers()

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Files) as site:
        site.asked, site.url = [], f"http://127.0.0.1:{site.server_port}"
        threading.Thread(target=site.serve_forever, args=(0.01,)).start()
        yield site
        site.shutdown()


def test_api_reads_only_what_is_allowed_even_through_redirects(server, handlers, web, tmp_path):
    for folder in ("open", "closed"):
        command = ["mserve-archive", "--model-name", "m", "--handler", handlers / "puppet.py"]
        server.run(*command, "--export-path", tmp_path / folder)
    server.configure(allowed_urls=f"{web.url}/open/.*").start()
    secret = tmp_path / "closed/m.mar"
    for url in (
        f"{web.url}/closed/m.mar",
        f"{web.url}/open/go/closed/m.mar",
        f"{web.url}/open/%2e%2e/closed/m.mar",
        f"file://{secret}",
        str(secret),
        f"../../../../../../..{secret}",
        "hf://distilbert/distilgpt2",
    ):
        assert server.register(url).status_code == 404, url
    assert web.asked == ["/open/go/closed/m.mar"]

    assert "answered 404" in server.register(f"{web.url}/open/absent.mar").text
    assert server.register(f"{web.url}/open/go/open/m.mar").ok
    assert server.predict("m", json={}).ok
    assert server.management.delete("/models/m").ok
    assert not list(server.store.glob(".downloads/*"))


def test_web_page_cannot_change_the_server(server, puppet):
    server.start(puppet())
    assert (
        server.management.delete("/models/m", headers={"Origin": "http://a.test"}).status_code
        == 403
    )
    assert server.management.delete("/models/m", headers={"Origin": server.management.url}).ok
