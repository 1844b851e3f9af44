from mserve_handlers.metrics import UnknownMetricError as MetricsCacheKeyError

__all__ = ["MetricsCacheKeyError"]
