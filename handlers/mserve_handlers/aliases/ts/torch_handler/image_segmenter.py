from mserve_handlers.vision.handler import VisionHandler
from mserve_handlers.vision.segmenter import ImageSegmenter

__all__ = ["ImageSegmenter", "VisionHandler"]
