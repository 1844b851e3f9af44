"""Responses, and the sender through which a model gives them in its own time."""

import json
import threading
from collections.abc import Callable, Sequence
from typing import Any

from mserve_handlers.triton.pb_utils.errors import TritonError, TritonModelException
from mserve_handlers.triton.pb_utils.tensors import Tensor, named, require_tensors

TRITONSERVER_RESPONSE_COMPLETE_FINAL = 1


class InferenceResponse:
    def __init__(
        self,
        output_tensors: Sequence[Tensor] = (),
        error: TritonError | None = None,
        parameters: dict[str, Any] | None = None,
    ) -> None:
        self._tensors = require_tensors(output_tensors, "output_tensors")
        self._error = error if error is None or type(error) is TritonError else TritonError(error)  # type: ignore[arg-type]
        self.parameter_values = parameters and checked_parameters(parameters)

    def output_tensors(self) -> list[Tensor]:
        return self._tensors

    def has_error(self) -> bool:
        return self._error is not None

    def error(self) -> TritonError | None:
        return self._error

    def parameters(self) -> str:
        return json.dumps(self.parameter_values or {})


class InferenceResponseSender:
    """Works from any thread, until it is given the final flag."""

    def __init__(
        self,
        deliver: Callable[[InferenceResponse | None, bool], None],
        is_cancelled: Callable[[], bool],
    ) -> None:
        self.is_taken = False
        self.is_cancelled = is_cancelled
        self._deliver = deliver
        self._is_closed = False
        self._sending = threading.Lock()

    def send(self, response: InferenceResponse | None = None, flags: int = 0) -> None:
        is_final = bool(flags & TRITONSERVER_RESPONSE_COMPLETE_FINAL)
        if not (isinstance(response, InferenceResponse) or (response is None and is_final)):
            raise TritonModelException(
                f"send() takes an InferenceResponse, or the final flag, not {response!r:.80}."
            )
        with self._sending:
            if self._is_closed:
                raise TritonModelException("This request has already had its final response.")
            if not self.is_cancelled():
                self._deliver(response, is_final)
            self._is_closed = is_final


def checked_parameters(parameters: dict[str, Any]) -> dict[str, Any]:
    for key, value in parameters.items():
        if not (isinstance(key, str) and isinstance(value, str | int | float)):
            raise TritonModelException(
                f"A parameter is a string, a number or a boolean, not {key!r}: {value!r:.80}."
            )
    return json.loads(json.dumps(parameters))  # type: ignore[no-any-return]


def get_output_tensor_by_name(inference_response: InferenceResponse, name: str) -> Tensor | None:
    return named(inference_response.output_tensors(), name)
