"""Joining the items of a batch's requests, and giving each request its own results."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Generator
from typing import Any

from mserve_handlers.context import Context
from mserve_handlers.errors import HandlerError, PredictionException
from mserve_handlers.steps import Steps


class Envelope(ABC):
    """One opened request. A malformed one raises PredictionException."""

    items: list[Any]
    # False when the items only make sense together, so that no other request's may join them.
    shares_calls = True

    @abstractmethod
    def __init__(self, row: Any) -> None: ...

    @abstractmethod
    def reply(self, results: list[Any], context: Context, index: int) -> Any: ...


class Call:
    """The items that the handler gets at once, with the index of each one's request."""

    def __init__(self, requests: dict[int, Envelope]) -> None:
        self.requests = requests
        self.items = [item for request in requests.values() for item in request.items]
        self.owners = [index for index, request in requests.items() for _ in request.items]


class Batch:
    def __init__(self, envelope: type[Envelope], rows: list[Any], context: Context) -> None:
        self.replies: list[Any] = [None] * len(rows)
        self._context = context
        self._requests: dict[int, Envelope] = {}
        for index, row in enumerate(rows):
            try:
                self._requests[index] = envelope(row)
            except PredictionException as error:
                self.replies[index] = error

    def calls(self) -> list[Call]:
        shared = {i: request for i, request in self._requests.items() if request.shares_calls}
        alone = [{i: request} for i, request in self._requests.items() if i not in shared]
        return [Call(requests) for requests in (shared, *alone) if requests]

    def answer(self, call: Call, results: Any) -> None:
        if not isinstance(results, list):
            raise HandlerError(
                f"The handler must return a list of results, not {type(results).__name__}."
            )
        # Whatever their number, the results of a lone request can only be its own.
        is_lone = len(call.requests) == 1
        if not is_lone and len(results) != len(call.items):
            raise HandlerError(
                f"The handler returned {len(results)} results for the {len(call.items)} items of "
                f"{len(call.requests)} requests. Return one for each item, or set batchSize to 1."
            )
        start = 0
        for index, request in call.requests.items():
            end = len(results) if is_lone else start + len(request.items)
            own, start = results[start:end], end
            if any(isinstance(result, Steps) for result in own):
                # By the last step, the context itself will be that of another batch.
                context = copy.copy(self._context)
                self.replies[index] = Steps(_reply_later(request, own, context, index))
            else:
                self.replies[index] = _reply(request, own, self._context, index)


def _reply(request: Envelope, results: list[Any], context: Context, index: int) -> Any:
    failure = next((r for r in results if isinstance(r, PredictionException)), None)
    try:
        return failure or request.reply(results, context, index)
    except PredictionException as error:
        return error


def _reply_later(
    request: Envelope, results: list[Any], context: Context, index: int
) -> Generator[None, None, Any]:
    finished = []
    for result in results:
        finished.append((yield from result.work) if isinstance(result, Steps) else result)
    return _reply(request, finished, context, index)
