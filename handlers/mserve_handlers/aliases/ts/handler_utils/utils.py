from mserve_handlers.classes import import_class
from mserve_handlers.streaming import send_intermediate_predict_response

__all__ = ["import_class", "send_intermediate_predict_response"]
