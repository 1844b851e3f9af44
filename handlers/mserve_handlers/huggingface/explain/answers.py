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
from mserve_handlers.huggingface.tasks.question_answering import (
    best_spans,
    chances_in,
    read_question,
    split_context,
)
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
        question, context = parts = read_question("The input", ask.inputs)
        document, windows = split_context(self.limits, "The input", parts, self.settings)
        words = self._words(question, context)
        passages = [_passage(words, document, window) for window in windows]
        if ask.target is None:
            span = yield from self._best_span(windows, passages)
        else:
            span = _span_at(passages, *_characters(ask.target, context))

        def pick(output: Any) -> Any:
            return output.start_logits[:, span.first] + output.end_logits[:, span.last]

        start, end = span.word(span.first).start, span.word(span.last).end
        target = {"answer": context[start:end], "start": start, "end": end}
        reply = yield from self.reply(span.passage, target, pick, ask.steps)
        return reply | {"question_words": sum(word.part == 0 for word in span.passage.words)}

    def _words(self, *parts: str) -> list[Word]:
        # As in the document, a model that is padded on the left takes the context first.
        step = -1 if self.tokenizer.padding_side == "left" else 1
        encoding = self.limits.tokenize(parts[::step], truncation=False)[0]
        words = find_words(encoding, parts[::step])
        for word in words:
            word.part = (0, 1)[::step][word.part]
        return words

    def _best_span(self, windows: list[Window], passages: list[Passage]) -> Work[Span]:
        candidates = []
        for window, passage in zip(windows, passages, strict=True):
            yield
            output = self.attributor.predict(window.tokens)
            logits = torch.stack((output.start_logits[0], output.end_logits[0]), -1)
            first, last, score = next(
                best_spans(chances_in(window, logits, self.limits), self.settings)
            )
            candidates.append((score, Span(passage, window.offset + first, window.offset + last)))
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
