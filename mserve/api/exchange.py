"""One HTTP request and the making of its response."""

import asyncio
import json
import logging
from collections.abc import Mapping
from typing import Any

from aiohttp import web
from aiohttp.http import HttpProcessingError, HttpVersion11

from mserve.config.settings import Settings
from mserve.errors import BadRequest, RequestTimeout, ServeError, TooLarge
from mserve.models.model import Model
from mserve.models.service import Service
from mserve.wire import Reply
from mserve_handlers.builtin import HUGGING_FACE

log = logging.getLogger(__name__)

_JSON = {"Content-Type": "application/json"}


class Exchange:
    __slots__ = ("headers", "id", "model", "path", "request", "service")

    def __init__(
        self, service: Service, request: web.BaseRequest, request_id: str, headers: dict[str, str]
    ) -> None:
        self.service = service
        self.request = request
        self.id = request_id
        self.headers = headers  # Those that every response carries.
        self.path: dict[str, str] = {}  # The values of the route's placeholders.
        self.model: Model | None = None

    def json(self, value: Any, status: int = 200) -> web.Response:
        return self.respond(_indented(value), status, _JSON)

    def status(self, text: str, status: int = 200) -> web.Response:
        return self.json({"status": text}, status)

    def error(self, error: ServeError) -> web.Response:
        reply = error_reply(error, self.request.raw_path, self.model)
        return self.respond(reply.body, reply.status, reply.headers)

    def respond(
        self, body: bytes, status: int, headers: Mapping[str, str], reason: str = ""
    ) -> web.Response:
        return web.Response(
            body=body, status=status, reason=reason or None, headers={**self.headers, **headers}
        )

    async def body(self) -> bytearray:
        request, settings = self.request, self.service.settings
        if (request.content_length or 0) > settings.max_request_bytes:
            raise self._too_large()
        content, body = request.content, bytearray()
        try:
            if not content.is_eof():
                self._invite_body()
            while not content.at_eof():
                # A small body has usually arrived with its headers, and needs no timer.
                if not (chunk := content.read_nowait()):
                    async with asyncio.timeout(settings.client_timeout_s):
                        chunk = await content.readany()
                body += chunk  # Joining a large body at the end would hold up the event loop.
                if len(body) > settings.max_request_bytes:
                    raise self._too_large()
        except TimeoutError:
            raise stalled(settings) from None
        except (web.RequestPayloadError, HttpProcessingError) as error:
            raise BadRequest(f"The body cannot be read: {' '.join(str(error).split())}") from error
        return body

    def _invite_body(self) -> None:
        request = self.request
        expects = request.headers.get("Expect", "").lower() == "100-continue"
        if expects and request.version >= HttpVersion11 and request.transport:
            request.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")

    def _too_large(self) -> TooLarge:
        limit, size = self.service.settings.max_request_bytes, self.request.content_length or 0
        return TooLarge(
            f"The body is {f'{size:,} bytes, ' if size > limit else ''}over the limit of "
            f"{limit:,} bytes. Raise max_request_size in config.properties."
        )


def error_reply(error: ServeError, target: str, model: Model | None = None) -> Reply:
    fields = {"code": error.status, "type": error.type, "message": str(error)}
    # Where TorchServe's clients read `message`, Triton's and Hugging Face's read `error`.
    if target.startswith("/v2/") or (model and model.plan.load.handler.startswith(HUGGING_FACE)):
        fields["error"] = str(error)
    return Reply(0, error.status, _indented(fields), _JSON)


def own_fault(request_id: str) -> ServeError:
    """Logs the exception that is being handled, and gives the error for the client."""
    log.exception("Request %s met a fault in mserve itself.", request_id)
    return ServeError("mserve itself failed on this request. The log has the details.")


def stalled(settings: Settings) -> RequestTimeout:
    return RequestTimeout(
        f"The body stopped arriving for {settings.client_timeout_s:g} s, "
        "which is the client_stall_timeout."
    )


def _indented(value: Any) -> bytes:
    return json.dumps(value, indent=2).encode() + b"\n"
