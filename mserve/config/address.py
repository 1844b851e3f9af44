"""Where a listener binds."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

_URL = re.compile(
    r"(?P<scheme>https?)://(?:\[(?P<ipv6>[\w:.%]+)\]|(?P<host>[\w.-]+))(?::(?P<port>\d{1,5}))?/?",
    re.IGNORECASE | re.ASCII,
)
_MAX_SOCKET_PATH_BYTES = 107  # The size of sockaddr_un.sun_path, less its terminator.


@dataclass(frozen=True)
class Address:
    """A host and port (0 asks for any free one), or the path of a unix socket."""

    scheme: Literal["http", "https", "unix"]
    host: str = ""
    port: int = 0
    path: str = ""

    def __str__(self) -> str:
        if self.scheme == "unix":
            return f"unix:{self.path}"
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{self.scheme}://{host}:{self.port}"


def parse_address(text: str, *, http_port: int, https_port: int) -> Address:
    """Raises ValueError. The two ports are for URLs that give none."""
    if text.lower().startswith("unix:"):
        return _unix_address(text[len("unix:") :].removeprefix("//"))
    url = _URL.fullmatch(text)
    if url is None:
        raise ValueError
    secure = url["scheme"].lower() == "https"
    port = int(url["port"] or (https_port if secure else http_port))
    if port > 65535:
        raise ValueError("The highest port is 65535.")
    return Address("https" if secure else "http", (url["ipv6"] or url["host"]).lower(), port)


def _unix_address(name: str) -> Address:
    if not name or not name.isprintable():
        raise ValueError
    path = str(Path(name).absolute())
    if len(path.encode()) > _MAX_SOCKET_PATH_BYTES:
        raise ValueError(f"A socket's full path can have {_MAX_SOCKET_PATH_BYTES} bytes at most.")
    return Address("unix", path=path)
