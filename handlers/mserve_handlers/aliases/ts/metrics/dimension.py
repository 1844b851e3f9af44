from mserve_handlers.metrics import Dimension

__all__ = ["Dimension"]
