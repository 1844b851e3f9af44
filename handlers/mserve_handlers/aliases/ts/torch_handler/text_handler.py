from mserve_handlers.base import BaseHandler
from mserve_handlers.text.contractions import CONTRACTION_MAP, CONTRACTIONS_PATTERN
from mserve_handlers.text.handler import TextHandler
from mserve_handlers.text.tokens import CLEANUP_REGEX

__all__ = ["CLEANUP_REGEX", "CONTRACTIONS_PATTERN", "CONTRACTION_MAP", "BaseHandler", "TextHandler"]
