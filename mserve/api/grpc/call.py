"""One gRPC request, and the reading and writing of messages for it."""

import asyncio
import time
from collections.abc import Awaitable, Sequence
from typing import Any

import grpc
from google.protobuf.message import DecodeError

from mserve.api.grpc.schema import Message
from mserve.errors import BadRequest, RequestTimeout, ServeError, TooLarge
from mserve.ids import new_request_id
from mserve.models.model import Model
from mserve.models.service import Service

Context = grpc.aio.ServicerContext[bytes, bytes]

_LEFT = "The client has left."


class ClientLeft(ServeError):
    status = 499  # As nginx logs it.


class Call:
    """A stream of requests has one of these for each request."""

    __slots__ = ("ahead", "began", "context", "id", "metadata", "service", "writing")

    def __init__(
        self, service: Service, context: Context, metadata: Sequence[tuple[str, Any]]
    ) -> None:
        self.service = service
        self.context = context
        self.metadata = metadata
        self.id = new_request_id()
        self.began = time.monotonic()
        self.writing: asyncio.Lock | None = None  # gRPC allows one write at a time on a stream.
        self.ahead: asyncio.Task[None] | None = None  # Answers the request before this one.

    def header(self, name: str) -> str:
        return next((value for key, value in self.metadata if key == name), "")

    def headers(self) -> list[tuple[bytes, bytes]]:
        """The metadata as a handler's request headers, which are text."""
        return [(k.encode(), v.encode()) for k, v in self.metadata if isinstance(v, str)]

    def find(self, name: str, version: str | None) -> Awaitable[Model]:
        if not name:
            raise BadRequest("Parameter model_name is required.")
        return self.service.find(name, version or None)

    async def read_only_request(self) -> bytes:
        stall_s = self.service.settings.client_timeout_s
        try:
            async with asyncio.timeout(stall_s):
                data = await self.context.read()
        except TimeoutError:
            raise RequestTimeout(
                f"The request did not arrive within {stall_s:g} s, "
                "which is the client_stall_timeout."
            ) from None
        if not isinstance(data, bytes):
            raise BadRequest("The call ended without a request.")
        return data

    def parse(self, data: bytes, request_class: Any) -> Message:
        if len(data) > (limit := self.service.settings.max_request_bytes):
            raise TooLarge(
                f"The request is {len(data):,} bytes, over the limit of {limit:,} bytes. "
                "Raise max_request_size in config.properties."
            )
        try:
            return request_class.FromString(data)
        except DecodeError as error:
            name = request_class.DESCRIPTOR.full_name
            raise BadRequest(f"The request is not a valid {name}: {error}") from error

    async def start_responses(self) -> asyncio.Lock:
        """Headers go alone: if they were stuck with a write, no status could follow it."""
        try:
            await self.context.send_initial_metadata(())
        except grpc.aio.BaseError as error:
            raise ClientLeft(_LEFT) from error
        return asyncio.Lock()

    async def wait_for_turn(self) -> None:
        if self.ahead and not self.ahead.done():
            await asyncio.wait([self.ahead])
        self.ahead = None

    async def send(self, response: Message) -> None:
        """Writes one response of a stream, after those of the request ahead."""
        await self.wait_for_turn()
        self.writing = self.writing or await self.start_responses()
        try:
            async with self.writing, asyncio.timeout(self.service.settings.client_timeout_s):
                await self.context.write(response.SerializeToString())
        except TimeoutError:
            raise ClientLeft("The client did not read within the client_stall_timeout.") from None
        except grpc.aio.BaseError as error:
            raise ClientLeft(_LEFT) from error
