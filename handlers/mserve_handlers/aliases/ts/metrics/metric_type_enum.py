from mserve_handlers.metrics import MetricTypes

__all__ = ["MetricTypes"]
