"""Requests: those that a model is given, and those that it makes."""

import json
from collections.abc import Awaitable, Sequence
from dataclasses import dataclass
from typing import Any

from mserve_handlers.triton import messages
from mserve_handlers.triton.arrays import to_tensor
from mserve_handlers.triton.pb_utils.calls import Responses
from mserve_handlers.triton.pb_utils.errors import TritonModelException
from mserve_handlers.triton.pb_utils.responses import InferenceResponseSender, checked_parameters
from mserve_handlers.triton.pb_utils.strings import text
from mserve_handlers.triton.pb_utils.tensors import Tensor, named, require_tensors

TRITONSERVER_REQUEST_FLAG_SEQUENCE_START = 1
TRITONSERVER_REQUEST_FLAG_SEQUENCE_END = 2
TRITONSERVER_MEMORY_GPU, TRITONSERVER_MEMORY_CPU = range(2)

_FLAGS = {
    "sequence_start": TRITONSERVER_REQUEST_FLAG_SEQUENCE_START,
    "sequence_end": TRITONSERVER_REQUEST_FLAG_SEQUENCE_END,
}
_RESERVED = {*_FLAGS, "sequence_id", "timeout", "priority", "binary_data_output"}


@dataclass
class PreferredMemory:
    """Accepted, though every tensor is in the CPU's memory."""

    preferred_memory_type: int
    preferred_device_id: int = 0


class InferenceTrace:
    def get_context(self) -> None:
        return None


class InferenceRequest:
    def __init__(
        self,
        request_id: str = "",
        correlation_id: int | str = 0,
        inputs: Sequence[Tensor] = (),
        requested_output_names: Sequence[str] = (),
        model_name: str = "",
        model_version: int = -1,
        flags: int = 0,
        timeout: int = 0,
        preferred_memory: PreferredMemory | None = None,
        trace: InferenceTrace | None = None,
        parameters: dict[str, Any] | None = None,
    ) -> None:
        self.sender: InferenceResponseSender | None = None
        self._id = text(request_id)
        self._inputs = require_tensors(inputs, "inputs")
        self._output_names = list(map(text, requested_output_names))
        self._model = text(model_name)
        self._version = str(model_version) if int(model_version) > 0 else None
        # As on the wire, where the reserved ones travel among the others.
        self._parameters = checked_parameters(parameters) if parameters else {}
        if correlation_id:
            is_text = isinstance(correlation_id, str | bytes)
            self._parameters["sequence_id"] = (text if is_text else int)(correlation_id)
        if timeout:
            self._parameters["timeout"] = int(timeout)
        if flags:
            self.set_flags(flags)

    def inputs(self) -> list[Tensor]:
        return self._inputs

    def request_id(self) -> str:
        return self._id

    def requested_output_names(self) -> Sequence[str]:
        return self._output_names

    def parameters(self) -> str:
        return json.dumps(
            {
                key: value
                for key, value in self._parameters.items()
                if not (key in _RESERVED or key.startswith("triton_"))
            }
        )

    def correlation_id(self) -> Any:
        return self._parameters.get("sequence_id", 0)

    def timeout(self) -> Any:
        return self._parameters.get("timeout", 0)

    def flags(self) -> int:
        return sum(flag for key, flag in _FLAGS.items() if self._parameters.get(key))

    def set_flags(self, flags: int) -> None:
        self._parameters |= {key: bool(flags & flag) for key, flag in _FLAGS.items()}

    def trace(self) -> InferenceTrace:
        return InferenceTrace()

    def get_response_sender(self) -> InferenceResponseSender:
        if self.sender is None:
            raise TritonModelException("Only a request that execute() was given has a sender.")
        self.sender.is_taken = True
        return self.sender

    def is_cancelled(self) -> bool:
        return self.sender is not None and self.sender.is_cancelled()

    def exec(self, decoupled: bool = False) -> Any:
        """A response or, if `decoupled`, an iterator of them. A failure is a response too."""
        responses = Responses(self._model, self._version, self._encoded(decoupled))
        return responses if decoupled else next(responses)

    def async_exec(self, decoupled: bool = False) -> Awaitable[Any]:
        """The call starts now, and not when it is awaited."""
        import asyncio

        loop = asyncio.get_running_loop()
        result: asyncio.Future[Any] = loop.create_future()

        def arrived() -> None:
            if not result.cancelled():
                result.set_result(responses if decoupled else next(responses))

        body = self._encoded(decoupled)
        responses = Responses(
            self._model, self._version, body, lambda: loop.call_soon_threadsafe(arrived)
        )
        return result

    def _encoded(self, streams: bool) -> bytes:
        if not self._model:
            raise TritonModelException("Make a new InferenceRequest, and give it a model_name.")
        inputs = [to_tensor(tensor.name(), tensor.as_numpy()) for tensor in self._inputs]
        outputs = list(map(messages.Output, self._output_names))
        return messages.encode(
            messages.InferRequest(inputs, outputs, self._id, self._parameters, streams=streams)
        )


def get_input_tensor_by_name(inference_request: InferenceRequest, name: str) -> Tensor | None:
    return named(inference_request.inputs(), name)
