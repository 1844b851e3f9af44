"""The entry point: turns a batch of raw requests into a task's jobs, and its results back."""

import functools
import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mserve_handlers.context import Context, RequestProcessor, is_describe, is_explain
from mserve_handlers.envelopes import never_enveloped
from mserve_handlers.errors import PredictionException
from mserve_handlers.huggingface.bodies import read_object, read_payload, read_route
from mserve_handlers.huggingface.checkpoint import open_checkpoint
from mserve_handlers.huggingface.detect import task_of
from mserve_handlers.huggingface.settings import read_settings
from mserve_handlers.huggingface.tasks import load_task
from mserve_handlers.huggingface.tasks.encoder import EncoderTask

if TYPE_CHECKING:
    from mserve_handlers.huggingface.explain import Explainer

logger = logging.getLogger(__name__)

Row = Mapping[str, bytearray]


class HuggingFaceHandler:
    # Form decoding would turn the "+" and "&" of a sentence sent by `curl -d` into something else.
    raw_bodies = True

    def initialize(self, context: Context) -> None:
        folder, config = Path(context.system_properties["model_dir"]), context.model_yaml_config
        self._settings = read_settings(config, task_of(folder, config))
        self._checkpoint = open_checkpoint(context, self._settings.trust_remote_code)
        self._name = context.model_name
        self._task = load_task(self._checkpoint, self._settings)
        facts = self._task.describe()
        logger.info("%(task)s runs on the %(path)s path: %(path_detail)s", facts)
        if self._checkpoint.compile_options is not None and "compiled" not in facts:
            logger.warning("pt2.compile has no effect on %(task)s.", facts)

    @never_enveloped
    def handle(self, data: Sequence[Row], context: Context) -> list[Any]:
        if is_describe(context):
            return [self._task.describe() for _ in data]
        results: list[Any] = [None] * len(data)
        accepted: list[int] = []

        def each(take: Callable[[Row, RequestProcessor], Any]) -> Iterator[Any]:
            for index, row in enumerate(data):
                try:
                    taken = take(row, context.request_processor[index])
                except PredictionException as refusal:
                    # Its traceback would keep this batch's bodies alive until the next collection.
                    results[index] = refusal.with_traceback(None)
                else:
                    accepted.append(index)
                    yield taken

        if is_explain(context):
            replies = list(each(self._explain))
        elif isinstance(self._task, EncoderTask):
            replies = self._task.run(each(self._prepare))
        else:
            replies = self._task.run(jobs) if (jobs := list(each(self._prepare))) else []
        for index, reply in zip(accepted, replies, strict=True):
            results[index] = reply
            if isinstance(reply, bytes):
                context.set_response_content_type(index, "application/json")
        return results

    def _prepare(self, row: Row, request: RequestProcessor) -> Any:
        task: Any = self._task
        content_type = request.get_request_property("Content-Type")
        routes = [task.route] if hasattr(task, "route") else []
        if read_route(request, self._settings.task, routes, self._name):
            return task.prepare_route(read_object(row, content_type))
        if getattr(task, "takes_media", False):
            return task.prepare(row, content_type)
        return task.prepare(read_payload(row, content_type, getattr(task, "root_parameters", ())))

    def _explain(self, row: Row, request: RequestProcessor) -> Any:
        return self._explainer.explain(row, request.get_request_property("Content-Type"))

    @functools.cached_property
    def _explainer(self) -> "Explainer":
        # Captum and a second, plain model are costs that only explanations should pay.
        from mserve_handlers.huggingface.explain import Explainer

        return Explainer(self._checkpoint, self._settings)
