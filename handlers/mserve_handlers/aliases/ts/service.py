from mserve_handlers.errors import PredictionException
from mserve_handlers.standalone_metrics import emit_metrics

__all__ = ["PredictionException", "emit_metrics"]
