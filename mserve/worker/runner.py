"""A loaded model: runs batches through its handler. It knows nothing of sockets or processes."""

import contextlib
import copy
import functools
import inspect
import sys
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from mserve import wire
from mserve.config.metrics_file import read_metrics_config
from mserve.config.yaml_file import read_yaml
from mserve.worker.call import Call, Paused, Send, WorkerBroken
from mserve.worker.calls import Caller
from mserve.worker.decoding import Decoding
from mserve.worker.samples import sample_request
from mserve_handlers import envelopes, loader
from mserve_handlers.context import Context
from mserve_handlers.diagnosis import Diagnosis, Recurrence
from mserve_handlers.errors import HandlerError
from mserve_handlers.metrics import MetricTypes

if TYPE_CHECKING:
    import asyncio

T = TypeVar("T")


class Runner:
    def __init__(self, load: wire.Load, send: Send, caller: Caller | None = None) -> None:
        """Imports and initialises the handler, and raises whatever that raises."""
        self.load = load
        self.on_error: Callable[[BaseException], None] | None = None  # For debuggers.
        self._send = send
        self._caller = caller
        self._paused: Paused = {}
        self._loop: asyncio.AbstractEventLoop | None = None
        if load.concurrent:
            self._event_loop()  # `initialize` may look for it.

        del sys.argv[1:]  # A handler that parses arguments must not be given ours.
        loader.enter_model_dir(Path(load.model_dir))
        self.context = _new_context(load)
        self._allow_calls(self.context, batch_id=0)
        self.handler = loader.load_handler(load.handler, self.context)
        self._handle = self._enveloped(self.handler.handle)
        typed = Decoding.TYPED if load.decode_bodies else Decoding.BYTES
        self._decoding = Decoding.RAW if self.handler.raw_bodies else typed

    def with_handler(self, handle: envelopes.Handle, context: Context) -> "Runner":
        """A runner for another thread."""
        twin = copy.copy(self)
        twin._handle, twin.context = self._enveloped(handle), context
        return twin

    def warm_up(self) -> None:
        """Run the model's sample requests, so that the first caller meets a warm model."""
        for name in self.load.warmup_files:
            path = Path(self.load.model_dir, name)
            if not path.is_file():
                raise HandlerError(
                    f"warmupFiles names {name!r}, which is not in the archive. "
                    "Add it with --extra-files."
                )
            done = self.run(wire.Batch(0, wire.Kind.PREDICT, [sample_request(path)]))
            if error := done.replies[0].error:
                diagnosis = done.failure or Diagnosis(error)
                diagnosis.summary = f"The warm-up request {name} failed. {diagnosis.summary}"
                diagnosis.recurrence = Recurrence.CERTAIN
                raise WorkerBroken(diagnosis)

    def begin(self, batch: wire.Batch) -> Call:
        context = copy.copy(self.context) if self.load.concurrent else self.context
        self._allow_calls(context, batch.id)
        return Call(batch, self.load, self._decoding, context, self._send, self._paused)

    def invoke(self, call: Call) -> Any:
        """The handler's results, or an awaitable of them."""
        if call.resumed:
            try:
                next(call.resumed.work)
            except StopIteration as end:
                return [end.value]
            return [call.resumed]
        return self._handle(call.rows, call.context) if call.rows else []

    def abandon(self, request_id: str) -> None:
        if paused := self._paused.pop(request_id, None):
            with contextlib.suppress(Exception):  # There is nobody left to tell.
                paused[0].work.close()

    def run(self, batch: wire.Batch) -> wire.Done:
        call = self.begin(batch)
        try:
            results = self.invoke(call)
            if type(results) is not list and inspect.isawaitable(results):
                results = self.complete(results)
            return call.returned(results)
        except BaseException as error:  # Even sys.exit() in a handler fails only its request.
            if self.on_error:
                self.on_error(error)
            return call.raised(error)

    def complete(self, awaitable: Awaitable[T]) -> T:
        return self._event_loop().run_until_complete(awaitable)

    def _enveloped(self, handle: envelopes.Handle) -> envelopes.Handle:
        return envelopes.wrap(self.load.envelope, handle) if self.load.envelope else handle

    def _allow_calls(self, context: Context, batch_id: int) -> None:
        if self._caller:
            context.send_call = functools.partial(self._caller.call, batch_id)

    def _event_loop(self) -> "asyncio.AbstractEventLoop":
        import asyncio  # Most workers never need it, and it would slow their start.

        if self._loop is None:
            self._loop = asyncio.new_event_loop()
            asyncio.set_event_loop(self._loop)
        return self._loop


def _new_context(load: wire.Load) -> Context:
    context = Context(
        load.name,
        load.model_dir,
        load.manifest,
        load.batch_size,
        load.gpu_id,
        limit_max_image_pixels=load.limit_image_pixels,
        model_yaml_config=read_yaml(Path(load.config_file)) if load.config_file else {},
    )
    (
        context.header_key_sequence_id,
        context.header_key_sequence_start,
        context.header_key_sequence_end,
    ) = load.sequence_headers
    if load.metrics_config:
        for name, metric in read_metrics_config(Path(load.metrics_config)).items():
            kind = MetricTypes(metric.kind)
            context.metrics.add_metric_to_cache(name, metric.unit, list(metric.dimensions), kind)
    return context
