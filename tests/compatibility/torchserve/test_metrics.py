"""The Prometheus names and labels that dashboards and alerts are built on."""


def test_requests_are_counted_by_model_and_version(lab, server):
    def counts():
        return [
            sum(server.samples("ts_inference_requests_total", model_name="probe", model_version=v))
            for v in ("default", "2.5")
        ]

    default, pinned = counts()
    for target in ("probe", "probe", "probe/2.5"):
        server.predict(target)
    lab.eventually(lambda: counts() == [default + 2, pinned + 1], 15)


def test_latency_metrics(lab, server):
    server.predict("probe")
    for name in ("ts_inference_latency_microseconds", "ts_queue_latency_microseconds"):
        lab.eventually(lambda name=name: sum(server.samples(name, model_name="probe")) > 0, 15)
    lab.eventually(lambda: server.samples("PredictionTime", ModelName="probe", Level="Model"), 15)
    assert server.samples("QueueTime", Level="Host")
    assert server.metrics.get("/metrics").headers["Content-Type"].startswith("text/plain")


def test_replies_are_counted_by_status_class(lab, server):
    def counts():
        return [sum(server.samples(f"Requests{n}XX", Level="Host")) for n in (2, 4, 5)]

    ok, refused, failed = counts()
    server.predict("probe")
    server.predict("nobody")
    server.predict("replies", json={"do": "crash"})
    lab.eventually(lambda: counts()[0] > ok and counts()[1:] == [refused + 1, failed + 1], 15)


def test_custom_counters_add_up_and_gauges_keep_the_last_value(lab, server):
    for items, depth in ((3, 9), (4, 6)):
        assert server.predict("replies", json={"do": "measure", "items": items, "depth": depth}).ok
    lab.eventually(
        lambda: server.samples("BasketItems", Shop="north", ModelName="replies") == [7], 15
    )
    lab.eventually(lambda: server.samples("ShelfDepth", ModelName="replies") == [6], 15)
    lab.eventually(lambda: server.samples("LookupTime", ModelName="replies") == [12.5], 15)
