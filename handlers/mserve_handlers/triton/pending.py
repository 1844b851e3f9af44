"""A request to a Python model, from its arrival to its last response."""

import logging
import threading
import weakref
from concurrent.futures import Future

from mserve_handlers.errors import PredictionException
from mserve_handlers.triton import messages
from mserve_handlers.triton.adapter import Adapter
from mserve_handlers.triton.config import is_decoupled
from mserve_handlers.triton.pb_utils import (
    InferenceRequest,
    InferenceResponse,
    InferenceResponseSender,
    Tensor,
    TritonModelException,
)
from mserve_handlers.triton.pb_utils.errors import status_of
from mserve_handlers.triton.pb_utils.host import Execution

logger = logging.getLogger(__name__)

Result = bytes | PredictionException

_ending = threading.RLock()  # The garbage collector may end a request while this is held.


class Pending:
    def __init__(
        self, adapter: Adapter, infer: messages.InferRequest, execution: Execution, row: int
    ) -> None:
        self.result: Result | None = None
        self.request: InferenceRequest | None = None  # None if the model must not be given it.
        self.is_cancelled = False
        self._adapter, self._infer, self._execution, self._row = adapter, infer, execution, row
        self._waiter: Future[Result] | None = None
        try:
            self.request = InferenceRequest(
                infer.id,
                inputs=[Tensor(name, array) for name, array in adapter.arrays_of(infer).items()],
                requested_output_names=[output.name for output in adapter.wanted(infer)],
                parameters=infer.parameters,
            )
            self.request.sender = InferenceResponseSender(self.deliver, lambda: self.is_cancelled)
        except PredictionException as refusal:
            self.result = refusal
        except TritonModelException as refusal:
            self.result = PredictionException(str(refusal), 400)

    @property
    def has_given_its_sender(self) -> bool:
        return bool(self.request and self.request.sender and self.request.sender.is_taken)

    def let_go(self) -> None:
        """From here only the model holds the sender. If it lets go too, no response can come."""
        request, self.request = self.request, None  # It points back here, through its sender.
        if request and self.result is None:
            weakref.finalize(request.sender, self._abandon).atexit = False

    def outcome(self) -> Future[Result]:
        """Made only on demand, since most requests have their result when execute returns."""
        with _ending:
            self._waiter = Future()
            if self.result is not None:
                self._waiter.set_result(self.result)
        return self._waiter

    def deliver(self, response: InferenceResponse | None, is_final: bool) -> None:
        streams = not is_final and is_decoupled(self._adapter.config)
        if not (streams or self.result is None):
            if response is None:  # The flag alone, after a plain model's one response.
                return
            raise TritonModelException("Only a decoupled model may give a request two responses.")
        result = self._encoded(response)
        if streams:
            self._send_part(result)
        else:
            self._end(result)

    def _abandon(self) -> None:
        if self.result is None:
            self._end(
                PredictionException(
                    "The model let go of the request's sender without sending "
                    "TRITONSERVER_RESPONSE_COMPLETE_FINAL. If its thread raised, the log has that."
                )
            )

    def _end(self, result: Result) -> None:
        with _ending:
            self.result = result
            if self._waiter and self._waiter.set_running_or_notify_cancel():
                self._waiter.set_result(result)

    def _encoded(self, response: InferenceResponse | None) -> Result:
        failed_calls = self._execution.failed_calls
        if response is not None and (error := response.error()):
            return PredictionException(error.message(), status_of(error))
        tensors = [] if response is None else response.output_tensors()
        if failed_calls and (
            unnoticed := [text for text, seen in failed_calls.items() if not seen]
        ):
            if not tensors:
                return PredictionException(f"{unnoticed[0]} The calling model gave no outputs.")
            logger.warning("A call failed, and the model did not check. %s", unnoticed[0])
            failed_calls.update(dict.fromkeys(unnoticed, True))
        if response is None and not is_decoupled(self._adapter.config):
            return PredictionException(
                "The model sent the final flag with no response. Only a decoupled model may."
            )
        if response is None:
            return b""
        try:
            arrays = {tensor.name(): tensor.as_numpy() for tensor in tensors}
            return self._adapter.encode(self._infer, arrays, response.parameter_values)
        except PredictionException as failure:
            return failure
        except (ValueError, OverflowError) as error:  # In the model's thread, nobody would hear.
            return PredictionException(f"The model's response cannot be sent: {error}")

    def _send_part(self, result: Result) -> None:
        if isinstance(result, PredictionException):
            text = result.message.encode(errors="backslashreplace").decode()
            result = messages.encode(messages.InferResponse(error=text, status=result.error_code))
        context = self._execution.context
        assert context.send_parts and context.request_ids
        context.send_parts([result], {0: context.request_ids[self._row]}, 200, "")
