from mserve_handlers.standalone_metrics import MetricsStore

__all__ = ["MetricsStore"]
