"""What the tasks that answer with places in a text of any length share."""

from abc import abstractmethod
from collections.abc import Sequence
from itertools import islice
from typing import Any, ClassVar

from torch import Tensor

from mserve_handlers.errors import HandlerError
from mserve_handlers.huggingface.bodies import BadInput, Payload
from mserve_handlers.huggingface.inputs import read_each
from mserve_handlers.huggingface.settings import Settings
from mserve_handlers.huggingface.tasks.encoder import EncoderTask, Job, shaped_like
from mserve_handlers.huggingface.tokens import Tokens
from mserve_handlers.huggingface.windows import HOW_TO_SEND_MORE, Document, Window


class WindowedTask(EncoderTask):
    parameters: ClassVar[tuple[str, ...]]

    @abstractmethod
    def split(self, name: str, item: Any, settings: Settings) -> tuple[Document, list[Window]]: ...

    @abstractmethod
    def answer(
        self, document: Document, scored: Sequence[tuple[Window, Tensor]], settings: Settings
    ) -> Any: ...

    def probe(self, text: str) -> Tokens:
        if not self._tokenizer.plain.is_fast:
            raise HandlerError(
                "This task needs each token's place in the text, which the model's tokenizer does "
                "not give. Add a tokenizer.json to its folder."
            )
        return super().probe(text)

    def prepare(self, payload: Payload) -> Job:
        settings = payload.apply_parameters(self._settings, self.parameters)
        total = 0

        def split(name: str, item: Any) -> tuple[Document, list[Window]]:
            nonlocal total
            document, windows = self.split(name, item, settings)
            total += sum(len(window.tokens["input_ids"]) for window in windows)
            if total > settings.max_request_tokens:
                raise BadInput(
                    f"{name} brings the request to {total} tokens, but it may have "
                    f"{settings.max_request_tokens}. {HOW_TO_SEND_MORE}"
                )
            return document, windows

        documents = read_each(payload.inputs, split, settings.max_inputs)

        def reply(logits: Sequence[Tensor]) -> Any:
            rows = iter(logits)
            results = [
                self.answer(document, [*zip(own, islice(rows, len(own)), strict=True)], settings)
                for document, own in documents
            ]
            return shaped_like(payload.inputs, results)

        return Job([window.tokens for _, windows in documents for window in windows], reply)
