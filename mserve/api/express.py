"""The express lane: plain predictions, with no task, future or request object for each.

It takes only a POST or PUT with a Content-Length, to a route that says it may. At the first request
of any other kind, or one that it has any doubt about, it hands the connection and every unread byte
to aiohttp for good. So it need never be lenient. Routing, keys, admission, errors and logging are
the same functions on both paths. Benchmarks: `echo`, `echo-batched`, `echo-1mb`.
"""

import asyncio
import logging
import time
from collections.abc import Callable
from typing import cast

from mserve.api import http1
from mserve.api.access_log import CLIENT_LEFT
from mserve.api.exchange import error_reply, own_fault, stalled
from mserve.api.routing import Finish
from mserve.api.site import Site
from mserve.errors import ServeError
from mserve.ids import new_request_id
from mserve.models.answer import MAX_UNREAD_BYTES
from mserve.models.model import Model
from mserve.scheduling.job import Job, Outcome
from mserve.wire import Kind, Reply, Request

log = logging.getLogger(__name__)

_MAX_PIPELINED_BYTES = 1 << 18
_JOINED_BYTES = 1 << 16  # A larger body is not worth copying to join it to its head.


class ExpressLane(asyncio.Protocol):
    """Answers one request at a time, so that pipelined replies keep their order."""

    def __init__(
        self, site: Site, slow_lane: Callable[[], asyncio.Protocol], lanes: set["ExpressLane"]
    ) -> None:
        self._site = site
        self._settings = site.service.settings
        self._route = site.service.registry.route
        self._slow_lane = slow_lane
        self._lanes = lanes
        self._loop = asyncio.get_running_loop()
        self._stall: asyncio.TimerHandle | None = None
        self._raw_head = b""
        self._head: http1.Head  # Of the latest request. The next one's is often the same.
        self._opening = ""
        self._unread: list[bytes] = []
        self._body = bytearray()  # One that is still arriving.
        self._missing_bytes = 0
        self._job: Job | None = None
        self._model: Model
        self._finish: Finish | None = None
        self._is_streaming = self._is_congested = False
        self._status = 0  # Of the stream.

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        self._write = self.transport.write
        self._lanes.add(self)
        self._stall = self._loop.call_later(self._settings.client_timeout_s, transport.close)

    def connection_lost(self, exc: Exception | None) -> None:
        self._leave()
        if job := self._job:
            self._job = None
            self._model.cancel(job)
            self._log(job, CLIENT_LEFT)

    def data_received(self, data: bytes) -> None:
        if self._stall:
            self._stall.cancel()
            self._stall = None
        if self._missing_bytes:
            self._receive_body(data)
        elif self._job or self._unread or self._is_congested:
            self._unread.append(data)
            if sum(map(len, self._unread)) > _MAX_PIPELINED_BYTES:
                self.transport.pause_reading()
        else:
            self._begin(data)

    def pause_writing(self) -> None:
        self._is_congested = True

    def resume_writing(self) -> None:
        self._is_congested = False
        self._loop.call_soon(self._take_next)

    def _begin(self, data: bytes) -> None:
        start = len(self._raw_head)
        if not (start and data.startswith(self._raw_head)):
            start = data.find(b"\r\n\r\n", 0, http1.MAX_HEAD_BYTES) + 4
            if not self._read_head(data[:start]):
                return self._hand_over(data)
        head = self._head
        if not self._site.lets_through(head):
            return self._hand_over(data)
        if len(data) - start == head.length:
            return self._submit(data[start:])
        self._missing_bytes = head.length
        return self._receive_body(data[start:])

    def _read_head(self, raw: bytes) -> bool:
        if head := http1.parse_head(self._site.router, raw):
            self._raw_head, self._head = raw, head
            peer = self.transport.get_extra_info("peername")
            self._opening = self._site.access_log.opening(peer, head.method, head.target, (1, 1))
        return head is not None

    def _receive_body(self, data: bytes) -> None:
        # Copied as it comes, since joining a large body at the end would hold up the event loop.
        self._body += data[: self._missing_bytes]
        if len(data) < self._missing_bytes:
            self._missing_bytes -= len(data)
            self._stall = self._loop.call_later(self._settings.client_timeout_s, self._time_out)
            return
        self._unread = [rest] if (rest := data[self._missing_bytes :]) else []
        body, self._body, self._missing_bytes = self._body, bytearray(), 0
        self._submit(body)

    def _submit(self, body: bytes | bytearray) -> None:
        head = self._head
        request = Request(new_request_id(), body, head.content_type, head.raw_headers)
        job = Job(request, self._on_outcome, time.monotonic(), Kind.PREDICT, None, head.version)
        try:
            model = self._route(head.model, head.version)
        except ServeError:
            model = None
        if model is None or model.settings.sequence_batching:
            return self._hand_over(b"".join([self._raw_head, body, *self._unread]))
        self._job, self._model = job, model
        try:
            self._finish = head.translate and head.translate(model, request, head.headers)
            model.submit(job)
        except Exception as error:
            self._on_outcome(error if isinstance(error, ServeError) else own_fault(request.id))
        return None

    def _on_outcome(self, outcome: Outcome) -> None:
        job = self._job
        if job is None or self.transport.is_closing():
            return None
        if self._is_streaming:
            return self._stream(job, outcome)
        if not isinstance(outcome, Reply):
            outcome = error_reply(outcome, self._head.target, self._model)
        elif self._finish:
            self._finish(outcome)
        head = self._site.writer.head(outcome, job)
        if outcome.final and len(outcome.body) < _JOINED_BYTES:
            self._write(head + outcome.body)
        else:
            self.transport.writelines(
                (head, outcome.body if outcome.final else http1.chunk(outcome))
            )
        if outcome.final:
            return self._end(job, outcome.status)
        self._is_streaming, self._status = True, outcome.status
        return None

    def _stream(self, job: Job, part: Outcome) -> None:
        if isinstance(part, ServeError):
            log.warning("The stream of request %s was cut short. %s", job.request.id, part)
            self.transport.close()
            self._end(job, self._status)
        elif self.transport.get_write_buffer_size() > MAX_UNREAD_BYTES:
            log.warning("The client of request %s has stopped reading.", job.request.id)
            self.transport.abort()
        else:
            self.transport.write(http1.chunk(part))
            if part.final:
                self._end(job, self._status)

    def _end(self, job: Job, status: int) -> None:
        self._job, self._is_streaming = None, False
        self._log(job, status)
        if self._unread:  # Not now, from inside the dispatcher.
            self._loop.call_soon(self._take_next)

    def _log(self, job: Job, status: int) -> None:
        seconds = time.monotonic() - job.arrived_at
        self._site.access_log.add(self._opening, status, seconds, job.request.id)

    def _take_next(self) -> None:
        is_held = self._job or self._missing_bytes or self._is_congested
        if is_held or not self._unread or self.transport.is_closing():
            return
        data, self._unread = b"".join(self._unread), []
        self._begin(data)
        if self._missing_bytes or not self._unread:
            self.transport.resume_reading()

    def _time_out(self) -> None:
        self._missing_bytes = 0
        job = Job(Request(new_request_id()), self._on_outcome, time.monotonic())
        reply = error_reply(stalled(self._settings), self._head.target)
        self._write(self._site.writer.head(reply, job) + reply.body)
        self.transport.close()
        self._log(job, reply.status)

    def _hand_over(self, unread: bytes) -> None:
        self._leave()
        self.transport.resume_reading()
        self.transport.set_protocol(protocol := self._slow_lane())
        protocol.connection_made(self.transport)
        protocol.data_received(unread)

    def _leave(self) -> None:
        self._lanes.discard(self)
        self._unread = []
        if self._stall:
            self._stall.cancel()
