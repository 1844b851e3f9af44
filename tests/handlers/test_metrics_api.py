import msgspec
import numpy as np
import pytest

from mserve_handlers.metrics import MAX_WAITING_SAMPLES, Dimension, Metrics, MetricTypes, Sample
from mserve_handlers.standalone_metrics import Metric, MetricsStore, emit_metrics

MODEL = {"ModelName": "shop", "Level": "Model"}


@pytest.fixture
def metrics():
    metrics = Metrics("shop")
    metrics.request_ids = {0: "a", 1: "b"}
    return metrics


def test_each_method_has_torchserves_type_unit_and_labels(metrics):
    shop = [Dimension("Shop", 7)]
    metrics.add_counter("Items", np.int64(3), 1, shop)
    metrics.add_time("Lookup", 2, unit="s")
    metrics.add_size("Image", np.float32(0.5))
    metrics.add_percent("Full", 50, metric_type=MetricTypes.HISTOGRAM)
    metrics.add_error("Refused", 1)
    assert msgspec.msgpack.decode(msgspec.msgpack.encode(metrics.drain()), type=list[Sample]) == [
        Sample("Items", "counter", 3, "Count", {"Shop": "7", **MODEL}, "b"),
        Sample("Lookup", "gauge", 2, "Seconds", MODEL, "a,b"),
        Sample("Image", "gauge", 0.5, "Megabytes", MODEL, "a,b"),
        Sample("Full", "histogram", 50, "Percent", MODEL, "a,b"),
        Sample("Refused", "counter", 1, "unit", {"Level": "Error"}),
    ]
    assert (metrics.drain(), len(shop)) == ([], 1)


def test_a_declared_metric_has_only_its_own_labels(metrics):
    metrics.add_metric_to_cache("Depth", "count", ["Shelf"], MetricTypes.GAUGE)
    metrics.get_metric("Depth", MetricTypes.GAUGE).add_or_update(4, ["top"])
    assert metrics.drain() == [Sample("Depth", "gauge", 4, "Count", {"Shelf": "top"})]
    with pytest.raises(LookupError, match="no counter named 'Depth'"):
        metrics.get_metric("Depth")


@pytest.mark.parametrize(
    ("misuse", "cause"),
    [
        (lambda m: m.add_counter("Items", "many"), "one number, not 'many'"),
        (lambda m: m.add_counter("Items", 1, dimensions={"Shop": "north"}), r"\[Dimension"),
        (lambda m: m.add_time("Lookup", 1, unit="min"), "ms, s"),
        (lambda m: m.add_counter(None, 1), "name"),
    ],
)
def test_nonsense_is_refused_with_its_cause(metrics, misuse, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        misuse(metrics)


def test_values_that_would_spoil_a_counter_cost_one_warning_and_no_request(metrics, caplog):
    for value in (-1, float("nan"), -2):
        metrics.add_counter("Items", value)
    assert metrics.drain() == []
    assert [("GAUGE" in message) for message in caplog.messages] == [True]


def test_samples_do_not_pile_up_without_a_server(metrics):
    for _ in range(MAX_WAITING_SAMPLES + 10):
        metrics.add_counter("Items", 1)
    assert len(metrics.drain()) == MAX_WAITING_SAMPLES


def test_metrics_made_without_the_context_reach_the_server_once(metrics):
    store = MetricsStore("some-id", "shop")
    store.add_counter("Stored", 1)
    metrics.add_counter("Own", 1)
    for source in (store.store, store.store, metrics.store, [Metric("Made", 2, "count", [])]):
        emit_metrics(source)
    assert sorted(sample.name for sample in metrics.drain()) == ["Made", "Own", "Stored"]
