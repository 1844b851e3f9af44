"""One line for each request, written a few times a second so that requests do not wait for it."""

import asyncio
import json
import logging
import time

from mserve.logs import printable, timestamp
from mserve.metrics.recorder import Recorder

log = logging.getLogger("mserve.access")

CLIENT_LEFT = 499  # As nginx logs it.
_FLUSH_S = 0.05
_FLUSH_ENTRIES = 512  # Any more, and writing them would show in the latency of requests.


class AccessLog:
    """It also counts the replies, since every one passes through here."""

    def __init__(self, recorder: Recorder, *, as_json: bool) -> None:
        self._recorder = recorder
        self._as_json = as_json
        self._enabled = log.isEnabledFor(logging.INFO)
        self._entries: list[tuple[str, int, float, str]] = []
        recorder.before_reading.append(self.flush)

    def opening(self, peer: object, method: str, target: str, version: tuple[int, int]) -> str:
        """The start of a request's line, which a connection may use for each request like it."""
        client = f"{peer[0]}:{peer[1]}" if isinstance(peer, tuple) else "unix"
        if self._as_json:
            return json.dumps({"client": client, "method": method, "target": target})[1:-1]
        if '"' in target or not target.isprintable():
            target = printable(target).replace('"', "%22")
        return f'/{client} "{method} {target} HTTP/{version[0]}.{version[1]}"'

    def add(self, opening: str, status: int, seconds: float, request_id: str) -> None:
        entries = self._entries
        entries.append((opening, status, seconds, request_id))
        if len(entries) == 1:
            self._timer = asyncio.get_running_loop().call_later(_FLUSH_S, self.flush)
        elif len(entries) == _FLUSH_ENTRIES:
            self._timer.cancel()
            self.flush()

    def flush(self) -> None:
        entries, self._entries = self._entries, []
        self._recorder.replied([entry[1] for entry in entries if entry[1] != CLIENT_LEFT])
        if not (entries and self._enabled):
            return
        now = timestamp(time.time())
        if self._as_json:
            lines = [
                f'{{"time": "{now}", {opening}, "status": {status}, "ms": {seconds * 1e3:.3f}, '
                f'"request_id": "{request_id}"}}'
                for opening, status, seconds, request_id in entries
            ]
        else:
            lines = [
                f"{now} - {opening} {status} {int(seconds * 1000)}"
                for opening, status, seconds, _ in entries
            ]
        log.info("\n".join(lines))
