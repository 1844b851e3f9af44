"""Explains the span that answers a question."""

import reprlib
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from transformers import AutoModelForQuestionAnswering

from mserve_handlers.huggingface.bodies import BadInput, Payload
from mserve_handlers.huggingface.explain.integration import Work
from mserve_handlers.huggingface.explain.targets import read_ask
from mserve_handlers.huggingface.explain.text_model import Passage, TextModel
from mserve_handlers.huggingface.explain.words import Word, find_words
from mserve_handlers.huggingface.tasks.question_answering import _OVERLAP, _WINDOW
from mserve_handlers.huggingface.windows import Document, Window


class Span(NamedTuple):
    passage: Passage
    first: int
    last: int

    def word(self, token: int) -> Word:
        return next(word for word in self.passage.words if token in word.tokens)


class QuestionAnswering(TextModel):
    auto_class = AutoModelForQuestionAnswering

    def explain(self, payload: Payload) -> Work[dict[str, Any]]:
        ask = read_ask(payload, self.settings)
        question, context = _read_question(ask.inputs)
        passages = self._windows(question, context)
        if ask.target is None:
            span = yield from self._best_span(passages)
        else:
            span = _span_at(passages, *_characters(ask.target, context))

        def pick(output: Any) -> Any:
            return output.start_logits[:, span.first] + output.end_logits[:, span.last]

        start, end = span.word(span.first).start, span.word(span.last).end
        target = {"answer": context[start:end], "start": start, "end": end}
        reply = yield from self.reply(span.passage, target, pick, ask.steps)
        return reply | {"question_words": sum(word.part == 0 for word in span.passage.words)}

    def _windows(self, *parts: str) -> list[Passage]:
        """The windows that a prediction reads."""
        settings = self.settings
        document = Document(self.limits, "The input", parts, settings.max_request_tokens)
        size = min(settings.max_seq_len or _WINDOW, self.limits.limit)
        overlap = min(size // 2, _OVERLAP) if settings.doc_stride is None else settings.doc_stride
        # As in the document, a model that is padded on the left takes the context first.
        step = -1 if self.tokenizer.padding_side == "left" else 1
        encoding = self.limits.tokenize(parts[::step], truncation=False)[0]
        words = find_words(encoding, parts[::step])
        for word in words:
            word.part = (0, 1)[::step][word.part]
        return [_passage(words, document, window) for window in document.windows(size, overlap)]

    def _best_span(self, passages: list[Passage]) -> Work[Span]:
        candidates = []
        for passage in passages:
            yield
            output = self.attributor.predict(passage.tokens)
            inside = _context_tokens(passage)
            # The first token takes its share as "no answer", so windows can be compared.
            starts, ends = (
                logits[0, [0, *inside]].softmax(-1)[1:]
                for logits in (output.start_logits, output.end_logits)
            )
            scores = torch.outer(starts, ends).triu().tril(self.settings.max_answer_len - 1)
            first, last = divmod(int(scores.argmax()), len(inside))
            candidates.append((float(scores.max()), Span(passage, inside[first], inside[last])))
        return max(candidates, key=lambda candidate: candidate[0])[1]


def _passage(words: list[Word], document: Document, window: Window) -> Passage:
    """The words of the whole document that are in one window, with their tokens' places there."""
    offset, own = window.offset, window.own
    left_out = len(document.ids) - len(own)
    inside = []
    for word in words:
        if word.part == 1:
            tokens = [token - own.start for token in word.tokens if token - offset in own]
        else:
            tokens = [token if token < offset else token - left_out for token in word.tokens]
        if tokens:
            inside.append(replace(word, tokens=tokens))
    return Passage(window.tokens, inside)


def _context_tokens(passage: Passage) -> list[int]:
    return [token for word in passage.words if word.part == 1 for token in word.tokens]


def _span_at(passages: list[Passage], start: int, end: int) -> Span:
    spans = []
    for passage in passages:
        covered = [w for w in passage.words if w.part == 1 and w.start < end and start < w.end]
        if covered:
            spans.append(Span(passage, covered[0].tokens[0], covered[-1].tokens[-1]))
    if not spans:
        raise BadInput(f"The context has no word from character {start} to {end}.")
    return max(spans, key=lambda span: span.last - span.first)


def _characters(target: Any, context: str) -> tuple[int, int]:
    match target:
        case str() if (answer := target.strip()) and (start := context.find(answer)) >= 0:
            return start, start + len(answer)
        case {"start": int(start), "end": int(end)} if 0 <= start < end <= len(context):
            return start, end
    raise BadInput(
        f"The target {reprlib.repr(target):.100} is not in the context. Give words as the context "
        f'spells them, or characters from 0 to {len(context)} as {{"start": ..., "end": ...}}.'
    )


def _read_question(inputs: Any) -> tuple[str, str]:
    match inputs:
        case {"question": str(question), "context": str(context), **rest} if not rest:
            if question.strip() and context.strip():
                return question, context
    raise BadInput(
        'Send {"inputs": {"question": ..., "context": ...}}, with words in both. '
        f"The input is {reprlib.repr(inputs):.100}."
    )
