from mserve_handlers.labels import map_class_to_label
from mserve_handlers.vision.detector import ObjectDetector
from mserve_handlers.vision.handler import VisionHandler

__all__ = ["ObjectDetector", "VisionHandler", "map_class_to_label"]
