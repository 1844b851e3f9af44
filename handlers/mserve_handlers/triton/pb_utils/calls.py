"""Business logic scripting: a Python model's calls to other models."""

import json
import queue
from collections.abc import Callable, Mapping
from typing import Self

from mserve_handlers.calls import LOAD, PROBE, UNLOAD, CallReply
from mserve_handlers.errors import PredictionException
from mserve_handlers.triton import messages
from mserve_handlers.triton.arrays import to_array
from mserve_handlers.triton.pb_utils.errors import TritonError, TritonModelException, error_for
from mserve_handlers.triton.pb_utils.host import Execution, current
from mserve_handlers.triton.pb_utils.responses import InferenceResponse
from mserve_handlers.triton.pb_utils.strings import text
from mserve_handlers.triton.pb_utils.tensors import Tensor

_MAX_FAILURES_KEPT = 16


class Responses:
    """The responses to one call, as they arrive. The last from a decoupled model may be empty."""

    def __init__(
        self,
        model: str,
        version: str | None,
        body: bytes,
        on_arrival: Callable[[], object] | None = None,
    ) -> None:
        self._model, self._execution = model, current()
        self._replies: queue.SimpleQueue[CallReply] = queue.SimpleQueue()
        self._has_ended = False
        self._on_arrival = on_arrival
        self._execution.context.open_call(
            model, body, self._receive, version=version, content_type=messages.CONTENT_TYPE
        )

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> InferenceResponse:
        if self._has_ended:
            raise StopIteration
        reply = self._replies.get()
        self._has_ended = reply.final
        if reply.error is not None:
            return _FailedCall(error_for(reply.error, reply.status), self._execution)
        try:
            response = messages.response_from(self._model, reply.body)
        except PredictionException as error:
            response = messages.InferResponse(error=error.message, status=error.error_code)
        if response.error is not None:
            cause = f"{self._execution.context.model_name} -> {self._model}: {response.error}"
            return _FailedCall(error_for(cause, response.status), self._execution)
        tensors = [Tensor(tensor.name, to_array(tensor)) for tensor in response.outputs]
        return InferenceResponse(tensors, None, response.parameters)

    def cancel(self) -> None:
        """Ends the iteration. The callee runs on until the caller's own request has ended."""
        self._has_ended = True

    def _receive(self, reply: CallReply) -> None:
        if not self._has_ended:
            self._replies.put(reply)
        if self._on_arrival:
            on_arrival, self._on_arrival = self._on_arrival, None
            on_arrival()


class _FailedCall(InferenceResponse):
    """Remembers its error for the caller, since many models never check for one."""

    def __init__(self, error: TritonError, execution: Execution) -> None:
        super().__init__(error=error)
        self._failures = execution.failed_calls
        if len(self._failures) >= _MAX_FAILURES_KEPT:
            self._failures = {}
        self._failures[error.message()] = False

    def has_error(self) -> bool:
        return self.error() is not None

    def error(self) -> TritonError | None:
        self._failures[str(self._error)] = True
        return self._error


def is_model_ready(model_name: str, model_version: str = "") -> bool:
    """Whether the server has the model. A call to one that is still loading waits for it."""
    if text(model_name) == current().context.model_name:
        return True
    return _ask_server(PROBE, model_name, version=text(model_version) or None) is None


def load_model(model_name: str, config: str = "", files: Mapping[str, bytes] | None = None) -> None:
    # The server refuses both by name, as it does for a client.
    parameters = dict.fromkeys([*(["config"] if config else []), *(files or ())])
    if error := _ask_server(LOAD, model_name, parameters):
        raise TritonModelException(f"Failed to load model: {error}")


def unload_model(model_name: str, unload_dependents: bool = False) -> None:
    if error := _ask_server(UNLOAD, model_name, {"unload_dependents": bool(unload_dependents)}):
        raise TritonModelException(f"Failed to unload model: {error}")


def _ask_server(
    what: str, model: str, parameters: object = None, version: str | None = None
) -> str | None:
    """Returns the error, if there is one."""
    replies: queue.SimpleQueue[CallReply] = queue.SimpleQueue()
    body = json.dumps(parameters).encode()
    current().context.open_call(text(model), body, replies.put, version=version, content_type=what)
    return replies.get().error
