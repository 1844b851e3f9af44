"""One call of a handler: its arguments, its streamed parts, and what came of it."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from mserve import wire
from mserve.worker import encoding
from mserve.worker.decoding import Decoding, Incoming
from mserve_handlers.context import Context
from mserve_handlers.diagnosis import Diagnosis, diagnose
from mserve_handlers.errors import PredictionException
from mserve_handlers.steps import Steps

Send = Callable[[wire.FromWorker], None]
Paused = dict[str, tuple[Steps, Incoming]]  # By request id.

_MAX_CHAIN = 10
# After one of these, every later use of the device in this process fails too.
_LASTING_DEVICE_ERRORS = (
    "device-side assert",
    "illegal memory access",
    "illegal instruction was encountered",
    "misaligned address",
    "unspecified launch failure",
    "uncorrectable ECC",
)


class WorkerBroken(Exception):
    """This process cannot serve (any more)."""

    def __init__(self, diagnosis: Diagnosis) -> None:
        self.diagnosis = diagnosis


class Call:
    resumed: Steps | None = None

    def __init__(
        self,
        batch: wire.Batch,
        load: wire.Load,
        decoding: Decoding,
        context: Context,
        send: Send,
        paused: Paused,
    ) -> None:
        self.active_at = self._started_at = time.perf_counter()
        self.context = context
        self._batch = batch
        self._load = load
        self._send = send
        self._paused = paused
        # Undecodable requests never reach the handler, so its indexes are not the batch's.
        self._undecodable: list[wire.Reply] = []
        self._requests: list[Incoming] = []
        self.rows: list[dict[str, Any]] = []
        request_ids = {}
        for index, request in enumerate(batch.requests):
            try:
                incoming = Incoming(index, request, batch.kind, decoding)
            except PredictionException as error:
                self._undecodable.append(encoding.refusal(index, error))
                continue
            if request.id in paused:
                self.resumed, incoming = paused.pop(request.id)
                incoming.index = index
            request_ids[len(self.rows)] = request.id
            self.rows.append(incoming.row)
            self._requests.append(incoming)
        context.request_ids = context.metrics.request_ids = request_ids
        context.request_processor = [*self._requests]
        context.send_parts = self._send_parts

    def returned(self, results: Any) -> wire.Done:
        """Raises if the results as a whole are unusable."""
        if type(results) is not list or len(results) != len(self._requests):
            _check_results(results, len(self._requests))
        replies = list(map(self._encode, self._requests, results))
        if self._load.continuous and self._batch.kind is not wire.Kind.DESCRIBE:
            criteria = self.context.stopping_criteria or ()
            for reply, result, has_stopped in zip(replies, results, criteria, strict=False):
                if reply.error is None and (stopped := has_stopped(result)) is not None:
                    reply.final = bool(stopped)
        return self._done(replies)

    def raised(self, error: BaseException) -> wire.Done:
        diagnosis = diagnose(error, Path(self._load.model_dir))
        if any(map(_is_lasting_device_error, _chain(error))):
            raise WorkerBroken(diagnosis)
        # Frames often point back at their error. Their tensors must go now, before any retry.
        for link in _chain(error):
            link.__traceback__ = None
        done = self._done([_failure(r, error, diagnosis) for r in self._requests])
        done.failure, done.suspects = diagnosis, [request.index for request in self._requests]
        return done

    def _done(self, replies: list[wire.Reply]) -> wire.Done:
        replies += self._undecodable
        seconds = time.perf_counter() - self._started_at
        metrics = self.context.metrics.drain()
        del self.context  # It points back here, and bodies should not wait for the cycle collector.
        return wire.Done(self._batch.id, replies, seconds, metrics)

    def _encode(self, incoming: Incoming, result: Any) -> wire.Reply:
        if type(result) is Steps:
            self._paused[incoming.request.id] = (result, incoming)
            return wire.Reply(incoming.index, 200, final=False, paused=True)
        return encoding.encode(incoming.index, result, incoming, self._load.max_response_bytes)

    def _send_parts(
        self, results: Sequence[Any], request_ids: Mapping[int, str], status: int, phrase: str
    ) -> None:
        # By id, as envelopes and micro-batches number the requests in their own way.
        by_id = {incoming.request.id: incoming for incoming in self._requests}
        parts = [self._encode(by_id[each], results[at]) for at, each in request_ids.items()]
        for part in parts:
            part.final = False
            if part.status == 200 and isinstance(status, int) and 200 < status <= 599:
                part.status = int(status)
            if part.status in (204, 304):  # These can have no body, and so no stream.
                part.status = 200
        self.active_at = time.perf_counter()
        self._send(wire.Parts(self._batch.id, parts))


def _check_results(results: Any, expected: int) -> None:
    if not isinstance(results, list):
        raise PredictionException(
            f"Invalid model predict output: the handler returned {type(results).__name__}, not a "
            "list. Return a list with one result for each request, such as [result].",
            503,
        )
    if len(results) != expected:
        fix = (
            "Wrap one request's several values in a list of their own: [values]."
            if len(results) > expected
            else "Handle every row of data and not only data[0], or set batchSize to 1."
        )
        raise PredictionException(
            f"number of batch response mismatched: the handler returned {len(results)} results "
            f"for {expected} request{'s' * (expected > 1)}. {fix}",
            503,
        )


def _chain(error: BaseException) -> Iterator[BaseException]:
    """Handlers often wrap whatever they catch in an error of their own."""
    link: BaseException | None = error
    for _ in range(_MAX_CHAIN):
        if link is None:
            return
        yield link
        link = link.__cause__ or link.__context__


def _is_lasting_device_error(error: BaseException) -> bool:
    # Other types may be quoting a caller's text, which must not be able to end a worker.
    text = str(error) if isinstance(error, RuntimeError) else ""
    return "CUDA error" in text and any(sign in text for sign in _LASTING_DEVICE_ERRORS)


def _failure(request: Incoming, error: BaseException, diagnosis: Diagnosis) -> wire.Reply:
    index = request.index
    if isinstance(error, PredictionException):
        return encoding.refusal(index, error)
    summary = diagnosis.summary.partition("\n")[0]
    if isinstance(error, MemoryError) or type(error).__name__ == "OutOfMemoryError":
        return encoding.failure(index, 507, f"Out of resources: {summary}")
    if request.flaw:
        return encoding.failure(index, 400, request.flaw)
    fix = f" Fix: {diagnosis.remedy}" if diagnosis.remedy else request.hint
    return encoding.failure(index, 503, f"Prediction failed: {summary}{fix}")
