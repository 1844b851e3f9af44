"""Metrics and logs."""

import json
import re

from prometheus_client.parser import text_string_to_metric_families

from tests.support.server import OPEN, eventually


def test_queue_batch_and_latency_are_exported(server, puppet):
    server.start(puppet())
    for _ in range(3):
        server.predict("m", json={})
    for name in ("request_seconds", "queue_seconds", "handler_seconds", "batch_size"):
        assert server.samples(f"mserve_{name}_bucket", model_name="m", le="+Inf") == [3]
    assert server.samples("mserve_queue_depth") == [0]
    page = server.metrics.get("/metrics").text
    assert "# TYPE Requests2XX counter\nRequests2XX{" in page
    families = [family.name for family in text_string_to_metric_families(page)]
    assert len(families) == len(set(families))
    filtered = server.metrics.get("/metrics?name[]=QueueTime").text
    assert re.findall(r"# TYPE (\w+)", filtered) == ["QueueTime"]


def test_warning_level_keeps_probes_out_of_the_logs(server):
    server.launch(flags=(*OPEN, "--log-level", "warning"))
    assert all(server.inference.get("/ping").ok for _ in range(20))
    server.stop()
    assert server.log() == server.log("access_log.log") == server.console() == ""


def test_json_logs_rotate(server, puppet):
    server.configure(log_format="json", log_max_size="2KB", log_backups=2).start(puppet())
    for _ in range(10):
        server.predict("m", json={"do": "say", "text": "a\n" + "b" * 900})
    failed = server.predict("m", json={"do": "fail"})
    server.stop()
    files = sorted(file.name for file in server.home.glob("logs/model_log*"))
    assert files == ["model_log.log", "model_log.log.1", "model_log.log.2"]
    model, access, main = (
        [json.loads(line) for line in server.log(name).splitlines()]
        for name in ("model_log.log", "access_log.log", "ts_log.log")
    )
    assert model[-1]["source"] == "W-9000-m_1.0"
    assert access[-1]["request_id"] == failed.headers["x-request-id"]
    assert any("Traceback" in record.get("details", "") for record in main)


def test_log_mode_writes_torchserves_metric_lines(server, puppet):
    server.configure(metrics_mode="log").start(puppet())
    server.predict("m", json={"do": "count", "name": "Sold", "label": "north"})
    line = r" - Sold\.Count:1\.0\|#Shop:north,ModelName:m,Level:Model\|#hostname:\S+timestamp:\d+$"
    assert re.search(line, server.log("model_metrics.log"), re.M)
    counted = "ts_inference_requests_total.Count:1.0|#model_name:m"
    eventually(lambda: counted in server.log("ts_metrics.log"))
    eventually(lambda: "CPUUtilization.Percent:" in server.log("ts_metrics.log"))
