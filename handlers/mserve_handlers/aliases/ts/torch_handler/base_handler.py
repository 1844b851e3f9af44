import logging
from importlib.util import find_spec

from mserve_handlers.base import BaseHandler
from mserve_handlers.classes import list_classes_from_module
from mserve_handlers.labels import load_label_mapping
from mserve_handlers.onnx_models import setup_ort_session
from mserve_handlers.profiling import timed
from mserve_handlers.pt2 import check_valid_pt2_backend

__all__ = [
    "IPEX_AVAILABLE",
    "ONNX_AVAILABLE",
    "PROFILER_AVAILABLE",
    "PT2_AVAILABLE",
    "PT230_AVAILABLE",
    "XLA_AVAILABLE",
    "BaseHandler",
    "check_valid_pt2_backend",
    "list_classes_from_module",
    "load_label_mapping",
    "logger",
    "setup_ort_session",
    "timed",
]

# Handlers that began as a copy of TorchServe's `initialize` import these.
logger = logging.getLogger(__name__)
ONNX_AVAILABLE = find_spec("onnxruntime") is not None
PROFILER_AVAILABLE = PT2_AVAILABLE = PT230_AVAILABLE = True
IPEX_AVAILABLE = XLA_AVAILABLE = False
