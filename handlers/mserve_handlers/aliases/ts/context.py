from mserve_handlers.context import Context, RequestProcessor

__all__ = ["Context", "RequestProcessor"]
