from mserve_handlers.standalone_metrics import Metric

__all__ = ["Metric"]
