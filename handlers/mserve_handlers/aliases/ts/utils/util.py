from mserve_handlers.classes import list_classes_from_module
from mserve_handlers.errors import PredictionException
from mserve_handlers.labels import load_label_mapping, map_class_to_label
from mserve_handlers.pt2 import PT2Backend, check_valid_pt2_backend
from mserve_handlers.text.tokens import CLEANUP_REGEX
from mserve_handlers.yaml_files import get_yaml_config

__all__ = [
    "CLEANUP_REGEX",
    "PT2Backend",
    "PredictionException",
    "check_valid_pt2_backend",
    "get_yaml_config",
    "list_classes_from_module",
    "load_label_mapping",
    "map_class_to_label",
]
