"""The routes that run a model: TorchServe's own, KServe's and SageMaker's."""

import asyncio
import logging
import time
import uuid
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import replace

from aiohttp import web

from mserve import forms
from mserve.api.exchange import Exchange
from mserve.api.http1 import STREAM_HEADERS
from mserve.api.inflate import inflate
from mserve.api.keys import Role
from mserve.api.routing import ANY, Finish, Parameter, Route, Translate
from mserve.errors import BadRequest, ServeError
from mserve.models.answer import Answer
from mserve.models.model import Model
from mserve.models.triton.service import from_json
from mserve.scheduling.job import Job
from mserve.wire import Kind, Reply, Request

log = logging.getLogger(__name__)


async def read_request(exchange: Exchange) -> Request:
    http = exchange.request
    content_type = http.headers.get("Content-Type", "")
    return Request(
        exchange.id,
        await exchange.body(),
        content_type if content_type.isascii() else _sendable(content_type),
        http.raw_headers,
        url_path=_sendable(exchange.path["rest"]) if "rest" in exchange.path else "",
    )


async def _predict(exchange: Exchange) -> web.StreamResponse:
    return await run_model(exchange, await read_request(exchange), Kind.PREDICT, _json_as_tensors)


def _json_as_tensors(model: Model, request: Request, _: Mapping[str, str]) -> Finish | None:
    return from_json(model, request) if model.plan.tensors else None


async def _explain(exchange: Exchange) -> web.StreamResponse:
    return await run_model(exchange, await read_request(exchange), Kind.EXPLAIN)


async def _invoke(exchange: Exchange) -> web.StreamResponse:
    """On these routes alone, the query string reaches the handler."""
    request = await read_request(exchange)
    request.fields = {
        _sendable(name): _sendable(value).encode() for name, value in exchange.request.query.items()
    }
    if "model" not in exchange.path:
        exchange.path["model"] = await _implied_model(exchange, request)
    return await run_model(exchange, request, Kind.PREDICT)


async def _implied_model(exchange: Exchange, request: Request) -> str:
    if name := exchange.request.query.get("model_name"):
        return name
    await exchange.service.startup.opened.wait()
    at_startup = {model.name for model in exchange.service.registry if model.loaded_at_startup}
    if len(at_startup) == 1:
        return at_startup.pop()
    if forms.media_type(request.content_type) in (forms.MULTIPART, forms.URLENCODED):
        try:
            body = request.body or b""
            fields = await asyncio.to_thread(forms.form_fields, request.content_type, body)
        except ValueError as error:
            raise BadRequest(f"The form cannot be read: {error}") from error
        for field in fields:
            if field.name == "model_name":
                return field.value.decode(errors="replace")
    raise BadRequest("Parameter model_name is required.")


async def run_model(
    exchange: Exchange, request: Request, kind: Kind, translate: Translate | None = None
) -> web.StreamResponse:
    version, headers = exchange.path.get("version"), exchange.request.headers
    # Looked up only now that the body is here, so that it cannot be a version that has gone since.
    model = exchange.model = await exchange.service.find(exchange.path["model"], version)
    if "Content-Encoding" in headers and model.plan.inflates_bodies:
        limit = exchange.service.settings.max_request_bytes
        request.body = inflate(request.body or b"", headers["Content-Encoding"], limit)
    finish = translate and translate(model, request, headers)
    in_sequence = model.settings.sequence_batching
    sequence_id = _sequence_id(exchange, model, request) if in_sequence else None
    with Answer(model, request, kind, sequence_id, version) as answer:
        reply = await answer.next()
        if "X-Server-Timing" in headers:
            exchange.headers["Server-Timing"] = _server_timing(answer.job)
        if finish:
            finish(reply)
        if reply.final:
            return exchange.respond(reply.body, reply.status, reply.headers, reply.reason)
        return await _stream(exchange, answer, reply)


def _server_timing(job: Job) -> str:
    queue_s = job.queued_s or 0.0
    batch_s = time.monotonic() - job.arrived_at - queue_s
    return (
        f'queue;dur={queue_s * 1e3:.3f}, batch;dur={batch_s * 1e3:.3f};desc="{job.batch_size}", '
        f"handler;dur={job.handler_s * 1e3:.3f}"
    )


def _sequence_id(exchange: Exchange, model: Model, request: Request) -> str:
    id_header, start_header, _ = model.plan.load.sequence_headers
    sequence_id = _sendable(exchange.request.headers.get(id_header, ""))
    if not sequence_id:
        sequence_id = f"ts-seq-{uuid.uuid4()}"
        added = [(id_header.encode(), sequence_id.encode()), (start_header.encode(), b"true")]
        request.headers = [*request.headers, *added]
    exchange.headers[id_header] = sequence_id
    return sequence_id


async def _stream(exchange: Exchange, answer: Answer, part: Reply) -> web.StreamResponse:
    headers = {**exchange.headers, **part.headers, **STREAM_HEADERS}
    response = web.StreamResponse(status=part.status, reason=part.reason or None, headers=headers)
    await response.prepare(exchange.request)
    try:
        while True:
            async with asyncio.timeout(exchange.service.settings.client_timeout_s):
                await response.write(part.body)
            if part.final:
                return response
            part = await answer.next()
    except (ServeError, TimeoutError) as error:
        # The status has gone out. A missing last chunk is HTTP's one way to say "this failed".
        reason = str(error) or "The client stopped reading."
        log.warning("The stream of request %s was cut short. %s", exchange.id, reason)
        if transport := exchange.request.transport:
            end = transport.abort if isinstance(error, TimeoutError) else transport.close
            end()
        return response


def _sendable(text: str) -> str:
    """Without the surrogates that stand for a client's undecodable bytes."""
    return text.encode(errors="replace").decode()


def _route(
    path: str,
    handler: Callable[[Exchange], Awaitable[web.StreamResponse]],
    summary: str,
    *,
    express: bool = False,
    **query: Parameter,
) -> Route:
    route = Route(ANY, path, handler, summary, Role.INFERENCE, query, takes_input=True)
    return replace(route, express=True, translate=_json_as_tensors) if express else route


PLAIN_ROUTES = [
    _route("/predictions/{model}", _predict, "Predict with the default version.", express=True),
    _route("/predictions/{model}/{version}", _predict, "Predict with one version.", express=True),
]
ROUTES = [
    _route("/predictions/{model}/{version}/{rest*}", _predict, "The handler sees `rest`."),
    _route("/explanations/{model}", _explain, "Explain a prediction."),
    _route("/explanations/{model}/{version}", _explain, "Explain with one version."),
    _route("/explanations/{model}/{version}/{rest*}", _explain, "The handler sees `rest`."),
    _route("/v1/models/{model}:predict", _predict, "KServe v1 prediction."),
    _route("/v1/models/{model}:explain", _explain, "KServe v1 explanation."),
    _route("/v2/models/{model}/explain", _explain, "KServe v2 explanation."),
    _route("/v2/models/{model}/versions/{version}/explain", _explain, "KServe v2, one version."),
    _route(
        "/invocations",
        _invoke,
        "SageMaker prediction.",
        model_name=Parameter("string", "Needed unless the server started with one model."),
    ),
    _route("/models/{model}/invoke", _invoke, "SageMaker multi-model prediction."),
]

# These match so much that they must be tried last.
LEGACY_ROUTES = [
    _route("/{model}/predict", _invoke, "The oldest form of /predictions."),
    _route("/{model}/{version}/predict", _invoke, "The same, with one version."),
]
