from mserve_handlers.metrics import DeclaredMetric as CachingMetric

__all__ = ["CachingMetric"]
