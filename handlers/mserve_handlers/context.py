"""The object that a handler is given with every call. Its names are TorchServe's."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from typing import Any

from mserve_handlers import __version__, calls
from mserve_handlers.errors import HandlerError
from mserve_handlers.metrics import Metrics

# Called with one result for each request, the requests' ids by index, a status and its phrase.
PartSender = Callable[[Sequence[Any], Mapping[int, str], int, str], None]


class RequestProcessor:
    """One request's headers, and the status and headers of its reply."""

    _status_code = 200
    _reason_phrase: str | None = None

    def __init__(self, request_header: dict[str, Any]) -> None:
        self._request_header = request_header
        self._response_header: dict[str, str] = {}

    def has_reply_settings(self) -> bool:
        return bool(self._response_header or self._status_code != 200 or self._reason_phrase)

    def get_request_property(self, key: str) -> Any:
        """The header of this spelling, or failing that of this name in any case."""
        if key in self._request_header:
            return self._request_header[key]
        wanted = key.lower()
        return next((v for k, v in self._request_header.items() if k.lower() == wanted), None)

    def get_request_properties(self) -> dict[str, Any]:
        return self._request_header

    def report_status(self, code: int, reason_phrase: str | None = None) -> None:
        self._status_code = code
        self._reason_phrase = reason_phrase

    def get_response_status_code(self) -> int:
        return self._status_code

    def get_response_status_phrase(self) -> str | None:
        return self._reason_phrase

    def add_response_property(self, key: str, value: str) -> None:
        self._response_header[key] = value

    def get_response_headers(self) -> dict[str, str]:
        return self._response_header

    def get_response_header(self, key: str) -> str | None:
        return self._response_header.get(key)


class Context:
    """Lives as long as its worker, so handlers may keep attributes of their own on it."""

    def __init__(
        self,
        model_name: str,
        model_dir: str,
        manifest: dict[str, Any] | None,
        batch_size: int,
        gpu: int | None,
        mms_version: str = __version__,
        limit_max_image_pixels: bool = True,
        metrics: Metrics | None = None,
        model_yaml_config: dict[str, Any] | None = None,
    ) -> None:
        self.model_name = model_name
        self.manifest = manifest
        self.model_yaml_config = model_yaml_config or {}
        self.metrics = metrics or Metrics(model_name)
        self.system_properties: dict[str, Any] = {
            "model_dir": model_dir,
            "gpu_id": gpu,
            "batch_size": batch_size,
            "server_name": "MMS",
            "server_version": mms_version,
            "limit_max_image_pixels": limit_max_image_pixels,
        }
        self.header_key_sequence_id = "ts_request_sequence_id"
        self.header_key_sequence_start = "ts_request_sequence_start"
        self.header_key_sequence_end = "ts_request_sequence_end"

        # The worker sets these for each batch.
        self.request_ids: dict[int, str] | None = None
        self.request_processor: list[RequestProcessor] = []
        self.send_parts: PartSender | None = None
        self.send_call: calls.CallSender | None = None
        # A handler sets this for continuous batching: one callable for each request.
        self.stopping_criteria: Sequence[Callable[[Any], bool | None]] | None = None

    def get_request_id(self, idx: int = 0) -> str | None:
        return self.request_ids.get(idx) if self.request_ids else None

    def get_request_header(self, idx: int, key: str) -> Any:
        return self.request_processor[idx].get_request_property(key)

    def get_all_request_header(self, idx: int) -> dict[str, Any]:
        return self.request_processor[idx].get_request_properties()

    def get_sequence_id(self, idx: int) -> str | None:
        sequence_id: str | None = self.get_request_header(idx, self.header_key_sequence_id)
        return sequence_id

    def set_response_header(self, idx: int, key: str, value: str) -> None:
        self.request_processor[idx].add_response_property(key, value)

    def get_response_headers(self, idx: int) -> dict[str, str]:
        return self.request_processor[idx].get_response_headers()

    def set_response_content_type(self, idx: int, value: str) -> None:
        self.set_response_header(idx, "content-type", value)

    def get_response_content_type(self, idx: int) -> str | None:
        return self.request_processor[idx].get_response_header("content-type")

    def set_response_status(self, code: int = 200, phrase: str = "", idx: int = 0) -> None:
        self.request_processor[idx].report_status(code, phrase)

    def set_all_response_status(self, code: int = 200, phrase: str = "") -> None:
        for request in self.request_processor:
            request.report_status(code, phrase)

    def get_response_status(self, idx: int) -> tuple[int, str | None]:
        request = self.request_processor[idx]
        return request.get_response_status_code(), request.get_response_status_phrase()

    def call(self, model: str, data: Any, *, version: str | None = None) -> Any:
        """What another model's handler returns for `data`. Raises CallFailed."""
        return self.start_call(model, data, version=version).result()

    async def call_async(self, model: str, data: Any, *, version: str | None = None) -> Any:
        import asyncio

        return await asyncio.wrap_future(self.start_call(model, data, version=version))

    def start_call(self, model: str, data: Any, *, version: str | None = None) -> Future[Any]:
        """Does not wait, so that several calls can share the callee's batch."""
        body, content_type = calls.encode(data)
        result: Future[Any] = Future()
        self.open_call(
            model, body, calls.collect(result), version=version, content_type=content_type
        )
        return result

    def open_call(
        self,
        model: str,
        body: bytes,
        on_reply: calls.OnReply,
        *,
        version: str | None = None,
        content_type: str = "",
    ) -> None:
        """`on_reply` runs on another thread, for each streamed part and once at the end."""
        if self.send_call is None:
            raise HandlerError(
                f"{self.model_name} calls the model {model!r}, which needs a server. "
                "Serve both with `mserve start`."
            )
        self.send_call(str(model), version and str(version), body, content_type, on_reply)


def is_explain(context: Context) -> bool:
    return bool(context.get_request_header(0, "explain") == "True")


def is_describe(context: Context) -> bool:
    return bool(context.get_request_header(0, "describe") == "True")


@contextmanager
def reindexed(context: Context, indices: Sequence[int]) -> Iterator[None]:
    """Make index `i` mean the batch's request `indices[i]`, for a call with other rows than its.

    The context changes in place, because handlers hold on to the one they were loaded with.
    """
    before = context.request_processor, context.request_ids, context.metrics.request_ids
    processors, ids, _ = before
    context.request_processor = [processors[index] for index in indices]
    if ids:
        context.request_ids = {new: ids[old] for new, old in enumerate(indices)}
        context.metrics.request_ids = context.request_ids
    try:
        yield
    finally:
        context.request_processor, context.request_ids, context.metrics.request_ids = before
