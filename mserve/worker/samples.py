"""Makes a request out of a file, for warming up and for `mserve run`."""

from pathlib import Path

from mserve.wire import Request


def sample_request(path: Path, content_type: str | None = None) -> Request:
    """JSON is sent as JSON. Anything else has no type unless given one, as with `curl -T`."""
    if content_type is None:
        is_json = path.suffix.lower() == ".json"
        content_type = "application/json" if is_json else ""
    headers = [(b"Content-Type", content_type.encode())] if content_type else []
    return Request(path.name, bytearray(path.read_bytes()), content_type, headers)
