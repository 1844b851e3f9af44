from mserve_handlers.text.contractions import CONTRACTION_MAP

__all__ = ["CONTRACTION_MAP"]
