from mserve_handlers.labels import map_class_to_label
from mserve_handlers.vision.classifier import ImageClassifier
from mserve_handlers.vision.handler import VisionHandler

__all__ = ["ImageClassifier", "VisionHandler", "map_class_to_label"]
