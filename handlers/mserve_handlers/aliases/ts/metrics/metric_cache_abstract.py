from mserve_handlers.metrics import Metrics as MetricCacheAbstract

__all__ = ["MetricCacheAbstract"]
