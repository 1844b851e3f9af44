from mserve_handlers.testing import MockContext

__all__ = ["MockContext"]
