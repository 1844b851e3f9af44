"""The worker's end of calls to other models. They have a socket of their own, because the main
one is not read while a handler runs.
"""

import itertools
import logging
import threading

from mserve import wire
from mserve.worker.channel import Channel
from mserve_handlers.calls import CallReply, OnReply

log = logging.getLogger(__name__)


class Caller:
    def __init__(self, channel: Channel[wire.CallResult]) -> None:
        self._channel = channel
        self._ids = itertools.count(1)
        self._receivers: dict[int, OnReply] = {}
        self._reader_started = threading.Lock()  # Taken once, and never released.

    def call(
        self,
        batch_id: int,
        model: str,
        version: str | None,
        body: bytes,
        content_type: str,
        on_reply: OnReply,
    ) -> None:
        if self._reader_started.acquire(blocking=False):
            threading.Thread(target=self._read, name="mserve-calls", daemon=True).start()
        self._receivers[call_id := next(self._ids)] = on_reply
        self._channel.send(wire.CallModel(call_id, batch_id, model, version, body, content_type))

    def _read(self) -> None:
        while (result := self._channel.receive()) is not None:
            reply = result.reply
            receive = self._receivers[result.call_id]
            if reply.final:
                del self._receivers[result.call_id]
            try:
                receive(
                    CallReply(reply.status, reply.body, reply.headers, reply.final, reply.error)
                )
            except Exception:
                log.exception("The receiver of a call's reply has failed.")
