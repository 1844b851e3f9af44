from mserve_handlers.labels import map_class_to_label
from mserve_handlers.text.classifier import TextClassifier
from mserve_handlers.text.handler import TextHandler

__all__ = ["TextClassifier", "TextHandler", "map_class_to_label"]
