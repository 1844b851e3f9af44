from mserve_handlers.metrics import CachingMetric

__all__ = ["CachingMetric"]
