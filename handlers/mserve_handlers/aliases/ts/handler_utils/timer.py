from mserve_handlers.profiling import timed

__all__ = ["timed"]
