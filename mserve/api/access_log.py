"""One line for each request, written a few times a second so that requests do not wait for it."""

import asyncio
import json
import logging
import time

from aiohttp import web

from mserve.logs import printable, timestamp

log = logging.getLogger("mserve.access")

_FLUSH_S = 0.05


class AccessLog:
    def __init__(self, *, as_json: bool) -> None:
        self._as_json = as_json
        self._enabled = log.isEnabledFor(logging.INFO)
        self._entries: list[tuple[object, str, str, tuple[int, int], int, float, str]] = []

    def add(self, request: web.BaseRequest, status: int, seconds: float, request_id: str) -> None:
        if not self._enabled:
            return
        if not self._entries:
            asyncio.get_running_loop().call_later(_FLUSH_S, self.flush)
        peer = request.protocol.peername
        self._entries.append(
            (peer, request.method, request.raw_path, request.version, status, seconds, request_id)
        )

    def flush(self) -> None:
        entries, self._entries = self._entries, []
        now = timestamp(time.time())
        lines = []
        for peer, method, target, (major, minor), status, seconds, request_id in entries:
            client = f"{peer[0]}:{peer[1]}" if isinstance(peer, tuple) else "unix"
            if self._as_json:
                entry = {"time": now, "client": client, "method": method, "target": target}
                timing = {"status": status, "ms": round(seconds * 1e3, 3), "request_id": request_id}
                lines.append(json.dumps({**entry, **timing}))
                continue
            if '"' in target or not target.isprintable():
                target = printable(target).replace('"', "%22")
            request_line = f"{method} {target} HTTP/{major}.{minor}"
            lines.append(f'{now} - /{client} "{request_line}" {status} {seconds * 1e3:.0f}')
        if lines:
            log.info("%s", "\n".join(lines))
