"""Which of a replica's two sockets a request goes to, if either."""

import re

from mserve.errors import Conflict, RouteNotFound

INFERENCE, MANAGEMENT = "inference", "management"

_INVOKE = re.compile(r"/models/[^/]+/invoke/*")
_MANAGED = re.compile(r"/(models|workflows|v2/repository/models)(/.*)?")
_READINESS = re.compile(r"(?i)/v1/models/(?!.*(:|%3A))[^/]+/*")


def socket_for(method: str, raw_path: str) -> str:
    """Only reads reach the management socket, so no spelling of a path can change one replica."""
    is_read = method in ("GET", "HEAD", "OPTIONS")
    if raw_path.rstrip("/") == "/token":
        raise Conflict("On Ray, keys never expire. To change them, set new ones and deploy again.")
    if raw_path.rstrip("/") == "/metrics":
        raise RouteNotFound(
            "One replica's metrics would mislead. Scrape Ray's metrics port on each node, "
            "where they are named ray_mserve_*."
        )
    if _MANAGED.fullmatch(raw_path) and not _INVOKE.fullmatch(raw_path):
        if not is_read:
            raise Conflict(
                "This change would reach only one replica, and be lost with it. "
                "Change the models or their settings, and deploy again."
            )
        return MANAGEMENT
    return MANAGEMENT if is_read and _READINESS.fullmatch(raw_path) else INFERENCE
