"""The model server: an asyncio frontend and the worker processes that it manages."""

from mserve_handlers import __version__

__all__ = ["__version__"]
