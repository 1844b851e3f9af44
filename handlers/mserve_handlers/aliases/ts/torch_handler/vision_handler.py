from mserve_handlers.base import BaseHandler
from mserve_handlers.vision.handler import VisionHandler

__all__ = ["BaseHandler", "VisionHandler"]
