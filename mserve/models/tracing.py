"""OpenTelemetry spans for each request: its time in the queue, in a batch and in the handler.

They are written when the request has ended, from the times that its job recorded anyway.
"""

import os
import time
from collections.abc import Iterable, Sequence

from opentelemetry import propagate, trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

from mserve.scheduling.job import Job

Headers = Sequence[tuple[bytes, bytes]]


class Tracer:
    """The standard OTEL_* variables choose the collector, the sampling and the service's name."""

    def __init__(self) -> None:
        name = {} if "OTEL_SERVICE_NAME" in os.environ else {"service.name": "mserve"}
        self._provider = TracerProvider(resource=Resource.create(name), shutdown_on_exit=False)
        self._provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
        self._tracer = self._provider.get_tracer("mserve")
        self._spans: dict[Job, trace.Span] = {}

    def begin(self, job: Job, model: str, version: str) -> None:
        headers = {k.decode("latin-1").lower(): v.decode("latin-1") for k, v in job.request.headers}
        self._spans[job] = self._tracer.start_span(
            f"{job.kind.name.lower()} {model}",
            propagate.extract(headers),
            trace.SpanKind.SERVER,
            {"mserve.model": model, "mserve.version": version, "mserve.request_id": job.request.id},
            start_time=_wall_ns(job.arrived_at),
        )

    def headers_for_call(self, jobs: Iterable[Job]) -> Headers:
        """A span has one parent, so a call for a whole batch goes under its first sampled job."""
        carrier: dict[str, str] = {}
        spans = [self._spans[job] for job in jobs if job in self._spans]
        if parent := max(spans, key=lambda span: span.is_recording(), default=None):
            propagate.inject(carrier, trace.set_span_in_context(parent))
        return [(name.encode(), value.encode()) for name, value in carrier.items()]

    def end(self, jobs: Iterable[Job], now: float) -> None:
        for job in jobs:
            span = self._spans.pop(job)
            if span.is_recording():
                self._add_children(span, job, now)
                span.set_attribute("mserve.status", job.status)
                if job.status >= 500:
                    span.set_status(trace.StatusCode.ERROR)
            span.end(_wall_ns(now))

    def close(self) -> None:
        """Blocks while the last spans are sent."""
        self._provider.shutdown()

    def _add_children(self, request: trace.Span, job: Job, now: float) -> None:
        def child(
            parent: trace.Span, name: str, start: float, end: float, **facts: int
        ) -> trace.Span:
            context = trace.set_span_in_context(parent)
            attributes = {f"mserve.{key}": value for key, value in facts.items()}
            span = self._tracer.start_span(
                name, context, attributes=attributes, start_time=_wall_ns(start)
            )
            span.end(_wall_ns(end))
            return span

        sent_at = now if job.queued_s is None else job.arrived_at + job.queued_s
        child(request, "queue", job.arrived_at, sent_at)
        if job.queued_s is not None:
            batch = child(request, "batch", sent_at, now, batch_size=job.batch_size)
            child(batch, "handler", max(sent_at, now - job.handler_s), now)


def _wall_ns(monotonic_s: float) -> int:
    return time.time_ns() - int((time.monotonic() - monotonic_s) * 1e9)
