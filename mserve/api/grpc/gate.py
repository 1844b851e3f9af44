"""What every gRPC request passes through: authorisation, errors, metrics and the access log."""

import asyncio
import functools
import time
from collections.abc import Awaitable, Sequence
from typing import Any
from urllib.parse import unquote

import grpc

from mserve.api.access_log import AccessLog
from mserve.api.exchange import own_fault
from mserve.api.grpc.call import Call, ClientLeft, Context
from mserve.api.grpc.codes import details_of
from mserve.api.grpc.method import Method
from mserve.api.grpc.request_stream import RequestStream
from mserve.api.grpc.schema import POOL, Message, message_class
from mserve.api.keys import Keys
from mserve.errors import ServeError
from mserve.models.service import Service


class Gate:
    def __init__(self, service: Service, keys: Keys | None) -> None:
        self._service = service
        self._keys = keys
        self._access_log = AccessLog(
            service.recorder, as_json=service.settings.log_format == "json"
        )
        self._streams: set[RequestStream] = set()

    def handlers_for(self, methods: Sequence[Method]) -> list[grpc.GenericRpcHandler]:
        by_service: dict[str, dict[str, Any]] = {}
        for method in methods:
            by_service.setdefault(method.service, {})[method.name] = self._handler_for(method)
        return [grpc.method_handlers_generic_handler(*item) for item in by_service.items()]

    def end_streams(self) -> None:
        """An idle stream would otherwise hold up the server's exit."""
        for stream in self._streams:
            stream.stop_reading()

    def flush_log(self) -> None:
        self._access_log.flush()

    def _handler_for(self, method: Method) -> "grpc.RpcMethodHandler[bytes, bytes]":
        declared = POOL.FindServiceByName(method.service).methods_by_name[method.name]
        request_class = message_class(declared.input_type.full_name)
        serve = self._serve_stream if declared.client_streaming else self._serve_one

        # Not a partial: gRPC inspects its handler on every call, which is slower for those.
        async def handle(_: object, context: Context) -> bytes | None:
            return await serve(method, request_class, context)

        # A lone request is read as a stream too, which is the same on the wire. That way its key
        # is checked before it is read, and a client that never sends it is timed out.
        if declared.server_streaming:
            return grpc.stream_stream_rpc_method_handler(handle)
        return grpc.stream_unary_rpc_method_handler(handle)

    async def _serve_one(
        self, method: Method, request_class: Any, context: Context
    ) -> bytes | None:
        call = self._begin(context)
        outcome = await self._recorded(method, call, self._answer_one(method, request_class, call))
        if isinstance(outcome, ServeError):
            await _abort(method, call, outcome)
        return None if outcome is None else outcome.SerializeToString()

    async def _answer_one(self, method: Method, request_class: Any, call: Call) -> Message:
        self._authorise(method, call)
        return await method.handler(call, call.parse(await call.read_only_request(), request_class))

    async def _serve_stream(self, method: Method, request_class: Any, context: Context) -> None:
        call = self._begin(context)

        def admit(each: Call, data: bytes) -> Message:
            self._authorise(method, each)  # A stream can outlive its key.
            return each.parse(data, request_class)

        answer = functools.partial(self._answer_in_stream, method)
        self._streams.add(stream := RequestStream(call, admit, method.lane_of, answer))
        try:
            self._authorise(method, call)
            failure = await stream.serve()
        except ServeError as error:
            failure = error
        finally:
            self._streams.discard(stream)
        if failure:
            self._record(method, call, failure.status)
            await _abort(method, call, failure)

    async def _answer_in_stream(
        self, method: Method, call: Call, request: Message
    ) -> ServeError | None:
        """Returns an error only if it must end the stream."""
        outcome = await self._recorded(method, call, method.handler(call, request))
        if not isinstance(outcome, ServeError):
            return None
        if isinstance(outcome, ClientLeft) or not method.response_for_error:
            return outcome
        try:
            await call.send(method.response_for_error(request, outcome))
        except ClientLeft as error:
            return ClientLeft(str(error))
        return None

    def _begin(self, context: Context) -> Call:
        metadata: Any = context.invocation_metadata()
        call = Call(self._service, context, metadata)
        context.set_trailing_metadata((("x-request-id", call.id),))
        return call

    def _authorise(self, method: Method, call: Call) -> None:
        if self._keys and method.role:
            self._keys.check(method.role, call.header("authorization"))

    async def _recorded(self, method: Method, call: Call, work: Awaitable[Message]) -> Message:
        """What `work` returns, or else its error as a ServeError."""
        try:
            outcome = await work
        except asyncio.CancelledError:
            self._record(method, call, ClientLeft.status)
            raise
        except ServeError as error:
            # A new one, since a traceback would keep the request in memory.
            outcome = type(error)(str(error), error.status)
        except Exception:
            outcome = own_fault(call.id)
        self._record(method, call, outcome.status if isinstance(outcome, ServeError) else 200)
        return outcome

    def _record(self, method: Method, call: Call, status: int) -> None:
        target = f"{method.service}/{method.name}"
        opening = self._access_log.opening(_address(call.context.peer()), "gRPC", target, (2, 0))
        self._access_log.add(opening, status, time.monotonic() - call.began, call.id)


async def _abort(method: Method, call: Call, error: ServeError) -> None:
    trailers = call.context.trailing_metadata()
    await call.context.abort(method.code_of(error), details_of(error), trailers)


@functools.lru_cache(maxsize=1024)
def _address(peer: str) -> tuple[str, str]:
    """`peer` is like ipv4:127.0.0.1:5000."""
    host, _, port = unquote(peer).partition(":")[2].rpartition(":")
    return host.strip("[]"), port
