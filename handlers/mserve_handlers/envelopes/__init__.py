"""Envelopes turn a protocol's request into bare items for the handler, and its results back."""

import inspect
from collections.abc import Callable
from typing import Any, TypeVar

from mserve_handlers.context import Context, is_describe, reindexed
from mserve_handlers.envelopes.batch import Batch, Envelope
from mserve_handlers.envelopes.formats import Body, Json, KServe
from mserve_handlers.envelopes.kserve_v2 import KServeV2
from mserve_handlers.errors import HandlerError

Handle = Callable[[list[Any], Context], Any]
_Method = TypeVar("_Method")

ENVELOPES: dict[str, type[Envelope]] = {
    "body": Body,
    "json": Json,
    "kserve": KServe,
    "kservev2": KServeV2,
}


def never_enveloped(handle: _Method) -> _Method:
    """For a handler with a protocol of its own, since `service_envelope` covers a whole server."""
    vars(handle)["never_enveloped"] = True
    return handle


def wrap(name: str, handle: Handle) -> Handle:
    """Put `handle` inside the named envelope. The result is async if `handle` is."""
    if name not in ENVELOPES:
        raise HandlerError(f"There is no envelope {name!r}. Use one of: {', '.join(ENVELOPES)}.")
    if getattr(handle, "never_enveloped", False):
        return handle
    envelope = ENVELOPES[name]

    def enveloped(rows: list[Any], context: Context) -> Any:
        if not rows or is_describe(context):
            return handle(rows, context)
        batch = Batch(envelope, rows, context)
        for call in batch.calls():
            with reindexed(context, call.owners):
                results = handle(call.items, context)
            batch.answer(call, results)
        return batch.replies

    async def enveloped_async(rows: list[Any], context: Context) -> Any:
        if not rows or is_describe(context):
            return await handle(rows, context)
        batch = Batch(envelope, rows, context)
        for call in batch.calls():
            with reindexed(context, call.owners):
                results = await handle(call.items, context)
            batch.answer(call, results)
        return batch.replies

    return enveloped_async if inspect.iscoroutinefunction(handle) else enveloped
