"""Extractive question answering, over a context of any length."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from transformers import AutoModelForQuestionAnswering

from mserve_handlers.huggingface.bodies import BadInput
from mserve_handlers.huggingface.checkpoint import Checkpoint
from mserve_handlers.huggingface.inputs import read_string, shown
from mserve_handlers.huggingface.runner import Forward
from mserve_handlers.huggingface.settings import Settings
from mserve_handlers.huggingface.tasks.encoder import unpadded
from mserve_handlers.huggingface.tasks.windowed import WindowedTask
from mserve_handlers.huggingface.tokens import Tokenizer
from mserve_handlers.huggingface.windows import Document, Window

# The sizes that SQuAD models are trained with.
_WINDOW = 384
_OVERLAP = 128
_MAX_ANSWERS = 100
_NO_ANSWER = (0, 0)


class QuestionAnswering(WindowedTask):
    parameters = (
        "top_k",
        "max_answer_len",
        "handle_impossible_answer",
        "align_to_words",
        "max_seq_len",
        "doc_stride",
        "max_question_len",
    )

    def __init__(self, checkpoint: Checkpoint, settings: Settings) -> None:
        model = checkpoint.load_model(AutoModelForQuestionAnswering, settings.dtype)
        super().__init__(checkpoint, settings, model)

    def read(self, forward: Forward, batch: dict[str, Tensor]) -> Iterable[Tensor]:
        return read_logits(forward, batch)

    def split(self, name: str, item: Any, settings: Settings) -> tuple[Document, list[Window]]:
        if settings.top_k is None or settings.top_k > _MAX_ANSWERS:
            raise BadInput(f"top_k is {settings.top_k}, but may be {_MAX_ANSWERS} at most.")
        return split_context(self._tokenizer, name, read_question(name, item), settings)

    def answer(
        self, document: Document, scored: Sequence[tuple[Window, Tensor]], settings: Settings
    ) -> Any:
        best: dict[tuple[int, int], float] = {}
        doubts = []
        for window, logits in scored:
            chances = chances_in(window, logits, self._tokenizer)
            doubts.append(chances[0].prod().item())
            for first, last, score in best_spans(chances, settings):
                span = _characters(document, window.own[first], window.own[last], settings)
                best[span] = max(score, best.get(span, 0))
        if settings.handle_impossible_answer:
            best[_NO_ANSWER] = min(doubts)

        answers = [
            {
                "answer": document.text[start:end],
                "score": best[start, end],
                "start": start,
                "end": end,
            }
            for start, end in sorted(best, key=best.__getitem__, reverse=True)[: settings.top_k]
        ]
        return answers[0] if settings.top_k == 1 else answers


def read_logits(forward: Forward, batch: dict[str, Tensor]) -> list[Tensor]:
    """For each sequence, a row for each token: its logits as an answer's start and as its end."""
    output = forward(**batch)
    return unpadded(torch.stack((output.start_logits, output.end_logits), -1), batch)


def read_question(name: str, item: Any) -> tuple[str, ...]:
    """The question and its context."""
    if not (isinstance(item, dict) and item.keys() == {"question", "context"}):
        raise BadInput(
            f'{name} must be {{"question": ..., "context": ...}}, under "inputs" in JSON, '
            f"but is {shown(item)}."
        )
    return tuple(read_string(f"{name}'s {key}", item[key]) for key in ("question", "context"))


def split_context(
    tokenizer: Tokenizer, name: str, parts: tuple[str, ...], settings: Settings
) -> tuple[Document, list[Window]]:
    limit = tokenizer.limit
    size = settings.max_seq_len or min(limit, _WINDOW)
    if size > limit:
        raise BadInput(f"max_seq_len is {size}, but the model takes at most {limit} tokens.")
    document = Document(tokenizer, name, parts, settings.max_request_tokens)
    if document.question_length > (most := settings.max_question_len or size):
        raise BadInput(
            f"{name}'s question has {document.question_length} tokens, but may have {most}. "
            "Shorten it, or raise max_question_len and max_seq_len."
        )
    overlap = min(size // 2, _OVERLAP) if settings.doc_stride is None else settings.doc_stride
    return document, document.windows(size, overlap)


def chances_in(window: Window, logits: Tensor, tokenizer: Tokenizer) -> Tensor:
    """The first row is for "the answer is not here", and the others for the context's tokens."""
    ids, cls = window.tokens["input_ids"], tokenizer.plain.cls_token_id
    null = logits[ids.index(cls) if cls in ids else 0]
    return torch.cat((null[None], logits[window.offset :][: len(window.own)])).softmax(0)


def best_spans(chances: Tensor, settings: Settings) -> Iterator[tuple[int, int, float]]:
    """The first and last context token of a window's likeliest spans, with their scores."""
    chances = chances[1:]
    width = min(settings.max_answer_len, len(chances))
    starts, ends = chances.unbind(1)
    # A row for each first token, and a column for each length. Spans past the end score below 0.
    ends = torch.nn.functional.pad(ends, (0, width - 1), value=-torch.inf).unfold(0, width, 1)
    scores = (starts[:, None] * ends).nan_to_num(-1).flatten()
    # Several spans of tokens may be the same words, so a few spare ones are looked at.
    found = scores.topk(min(len(scores), 10 * (settings.top_k or 1)))
    for score, place in zip(found.values.tolist(), found.indices.tolist(), strict=True):
        if score < 0:
            return
        first, further = divmod(place, width)
        yield first, first + further, score


def _characters(document: Document, first: int, last: int, settings: Settings) -> tuple[int, int]:
    if settings.align_to_words:
        first = bisect_left(document.words, document.words[first])
        last = bisect_right(document.words, document.words[last]) - 1
    return document.spans[first][0], document.spans[last][1]
