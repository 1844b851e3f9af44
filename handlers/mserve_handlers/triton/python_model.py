"""The Python backend: runs a TritonPythonModel."""

import atexit
import contextvars
import functools
import inspect
import json
import os
from collections.abc import Awaitable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from mserve_handlers.context import Context
from mserve_handlers.errors import HandlerError
from mserve_handlers.triton.adapter import Adapter, model_failure
from mserve_handlers.triton.config import is_decoupled
from mserve_handlers.triton.messages import InferRequest
from mserve_handlers.triton.pb_utils import (
    InferenceRequest,
    InferenceResponse,
)
from mserve_handlers.triton.pb_utils.host import Execution, executing, host
from mserve_handlers.triton.pending import Pending, Result
from mserve_handlers.triton.python_file import model_class


class PythonModel(Adapter):
    def initialize(self, context: Context) -> None:
        super().initialize(context)
        host.default = Execution(context)
        self._model = model_class(self.manifest)()
        if hasattr(self._model, "initialize"):
            self._model.initialize(self._arguments(context))
        if hasattr(self._model, "finalize"):
            atexit.register(self._model.finalize)
        self._is_async = inspect.iscoroutinefunction(self._model.execute)
        self._is_decoupled = is_decoupled(self.config)
        if self._is_decoupled:
            # Calls of execute take turns, as in Triton, but leave the event loop free.
            self._turns = ThreadPoolExecutor(1, "execute")

    def _arguments(self, context: Context) -> dict[str, str]:
        groups = self.config["instance_group"]
        kind = "CPU" if self.gpu_id is None else "GPU"
        is_alone = len(groups) == groups[0]["count"] == 1
        return {
            "model_config": json.dumps(self.config),
            "model_instance_kind": "MODEL" if groups[0]["kind"] == "KIND_MODEL" else kind,
            "model_instance_name": f"{groups[0]['name']}_{0 if is_alone else os.getpid()}",
            "model_instance_device_id": str(self.gpu_id or 0),
            "model_repository": context.system_properties["model_dir"],
            "model_version": self.manifest.version,
            "model_name": context.model_name,
        }

    def answer(self, requests: list[InferRequest], context: Context) -> Any:
        execution = Execution(context)
        pending = [Pending(self, request, execution, at) for at, request in enumerate(requests)]
        if self._is_decoupled:
            return self._stream(pending, execution)
        host.default = execution
        if self._is_async:
            return self._await(pending, execution)
        try:
            if any(each.request for each in pending):
                _hand_out(self._model.execute(_requests_of(pending)), pending)
        except Exception as error:
            raise model_failure(error, list(execution.failed_calls)) from None
        finally:
            _let_go(pending)
        return [each.outcome().result() if each.result is None else each.result for each in pending]

    async def _await(self, pending: list[Pending], execution: Execution) -> list[Result]:
        import asyncio

        try:
            if any(each.request for each in pending):
                _hand_out(await self._model.execute(_requests_of(pending)), pending)
        except Exception as error:
            raise model_failure(error, list(execution.failed_calls)) from None
        finally:
            _let_go(pending)
        return [await asyncio.wrap_future(each.outcome()) for each in pending]

    async def _stream(self, pending: list[Pending], execution: Execution) -> list[Result]:
        import asyncio

        try:
            if any(each.request for each in pending):
                await self._execute_decoupled(_requests_of(pending), execution)
            _let_go(pending)
            return [await asyncio.wrap_future(each.outcome()) for each in pending]
        except Exception as error:
            raise model_failure(error, list(execution.failed_calls)) from None
        finally:
            for each in pending:
                each.is_cancelled = each.result is None
            _let_go(pending)

    async def _execute_decoupled(
        self, requests: list[InferenceRequest], execution: Execution
    ) -> None:
        import asyncio

        executing.set(execution)
        work: Awaitable[Any]
        if self._is_async:
            work = self._model.execute(requests)
        else:
            execute = functools.partial(contextvars.copy_context().run, self._model.execute)
            work = asyncio.get_running_loop().run_in_executor(self._turns, execute, requests)
        if (returned := await work) is not None and any(returned):
            raise HandlerError(
                "A decoupled model's execute() returns None. Send each response with "
                "request.get_response_sender().send(...)."
            )


def _requests_of(pending: list[Pending]) -> list[InferenceRequest]:
    """Never keep this list: a request's sender must be the model's alone to hold or let go."""
    return [each.request for each in pending if each.request]


def _let_go(pending: list[Pending]) -> None:
    for each in pending:
        each.let_go()


def _hand_out(responses: Any, pending: list[Pending]) -> None:
    """A None in the list stands for a response that comes through the request's sender."""
    given = [each for each in pending if each.request]
    if responses is None and all(each.has_given_its_sender for each in given):
        return
    if not isinstance(responses, list | tuple) or len(responses) != len(given):
        is_list = isinstance(responses, list | tuple)
        what = f"{len(responses)} responses" if is_list else type(responses).__name__
        raise HandlerError(
            f"execute() returned {what} for {len(given)} request(s). "
            "Return a list with one InferenceResponse for each."
        )
    for each, response in zip(given, responses, strict=True):
        if isinstance(response, InferenceResponse):
            each.deliver(response, True)
        elif response is not None or not each.has_given_its_sender:
            raise HandlerError(
                f"execute() returned {type(response).__name__} in place of an InferenceResponse."
            )
