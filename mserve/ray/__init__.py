"""Runs mserve on Ray Serve. Ray places, scales and replaces replicas; each is a whole server."""

import importlib
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from mserve.errors import ConfigError
from mserve.ray.options import Options

if TYPE_CHECKING:
    from mserve.ray.deployment import application, build, delete, deploy, keys

__all__ = ["Options", "application", "build", "delete", "deploy", "keys"]

if not all(map(find_spec, ("ray", "starlette"))):
    raise ConfigError("Ray Serve is not installed. Run: pip install 'mserve[ray]'")


def __getattr__(name: str) -> Any:
    """Ray is imported on first use, and so never by a replica's server."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module("mserve.ray.deployment"), name)
