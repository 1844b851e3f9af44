import http.server
import re
import threading

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

TRACE, PARENT = "ab" * 16, "cd" * 8


@pytest.fixture
def spans(server):
    """What an OTLP collector on loopback receives."""
    received = []

    class Collector(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            for resource in ExportTraceServiceRequest.FromString(body).resource_spans:
                received.extend(span for scope in resource.scope_spans for span in scope.spans)
            self.send_response(200)
            self.end_headers()

    with http.server.HTTPServer(("127.0.0.1", 0), Collector) as collector:
        server.env["OTEL_EXPORTER_OTLP_ENDPOINT"] = f"http://127.0.0.1:{collector.server_port}"
        server.configure(enable_tracing="true")
        threading.Thread(target=collector.serve_forever, args=(0.01,)).start()
        yield received
        collector.shutdown()


def test_one_trace_runs_from_the_client_through_a_call_to_another_model(server, puppet, spans):
    server.start(puppet("a"), puppet("b"))
    ask = {"do": "call", "model": "b", "data": {"do": "fail"}}
    server.predict("a", json=ask, headers={"traceparent": f"00-{TRACE}-{PARENT}-01"})
    server.stop()

    by_id = {span.span_id: span for span in spans}

    def path(span):
        parent = by_id.get(span.parent_span_id)
        return f"{path(parent) if parent else span.parent_span_id.hex()} / {span.name}"

    assert {span.trace_id.hex() for span in spans} == {TRACE}
    assert sorted(map(path, spans)) == sorted(
        f"{PARENT} / {request}{part}"
        for request in ("predict a", "predict a / predict b")
        for part in ("", " / queue", " / batch", " / batch / handler")
    )
    assert all(span.status.code == 2 for span in spans if span.name.startswith("predict"))


def test_server_timing_is_sent_on_request(server, puppet):
    server.start(puppet(batchSize=2, maxBatchDelay=30))
    reply = server.predict("m", json={}, headers={"X-Server-Timing": "1"})
    ms = {k: float(v) for k, v in re.findall(r"(\w+);dur=([\d.]+)", reply.headers["Server-Timing"])}
    assert ms["queue"] >= 30 and 0 < ms["handler"] <= ms["batch"]
    assert "Server-Timing" not in server.predict("m", json={}).headers
