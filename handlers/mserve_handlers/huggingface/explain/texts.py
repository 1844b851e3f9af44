"""Explains the label of a text, or of one of its words."""

import reprlib
from typing import Any

from torch import Tensor
from transformers import AutoModelForSequenceClassification, AutoModelForTokenClassification

from mserve_handlers.huggingface.bodies import BadInput, Payload
from mserve_handlers.huggingface.explain.integration import Work
from mserve_handlers.huggingface.explain.targets import label_index, position, read_ask
from mserve_handlers.huggingface.explain.text_model import Passage, TextModel
from mserve_handlers.huggingface.explain.words import Word

_NO_ENTITY = "O"


class Classification(TextModel):
    auto_class = AutoModelForSequenceClassification

    def explain(self, payload: Payload) -> Work[dict[str, Any]]:
        ask = read_ask(payload, self.settings, "truncation")
        label = label_index(ask.target, self.labels)
        passage = self.read(ask.inputs, ask.settings.truncation)
        if label is None:
            label = int(self.attributor.predict(passage.tokens).logits.argmax())
        target = {"label": self.labels[label]}
        return (yield from self.reply(passage, target, lambda out: out.logits[:, label], ask.steps))


class Entailment(Classification):
    """A zero-shot model, as the classifier of pairs that it is."""

    def read(self, inputs: Any, truncation: bool) -> Passage:
        passage = super().read(inputs, truncation)
        if passage.words[-1].part == 0:
            raise BadInput(
                "A zero-shot model is explained on a text and one hypothesis. Send "
                '{"inputs": {"text": ..., "text_pair": "This example is travel."}}.'
            )
        return passage


class TokenClassification(TextModel):
    auto_class = AutoModelForTokenClassification

    def explain(self, payload: Payload) -> Work[dict[str, Any]]:
        ask = read_ask(payload, self.settings, "truncation")
        wanted = {} if ask.target is None else ask.target
        if not (isinstance(wanted, dict) and wanted.keys() <= {"word", "label"}):
            raise BadInput(
                f"The target is {reprlib.repr(wanted):.100}, but must be an object with a word, "
                'a label or both, such as {"word": "Oslo", "label": "B-LOC"}.'
            )
        label = label_index(wanted.get("label"), self.labels)
        passage = self.read(ask.inputs, ask.settings.truncation)
        # Such models are trained on the first piece of each word.
        firsts = [word.tokens[0] for word in passage.words]
        scores = self.attributor.predict(passage.tokens).logits[0, firsts].softmax(-1)
        if wanted.get("word") is not None:
            index = _word_index(wanted["word"], passage.words)
        else:
            index = self._surest_entity(scores) if label is None else int(scores[:, label].argmax())
        if label is None:
            label = int(scores[index].argmax())

        def pick(output: Any) -> Any:
            return output.logits[:, firsts[index], label]

        target = {"word": index, "label": self.labels[label]}
        return (yield from self.reply(passage, target, pick, ask.steps))

    def _surest_entity(self, scores: Tensor) -> int:
        best, labels = (column.tolist() for column in scores.max(-1))
        return max(range(len(best)), key=lambda i: (self.labels[labels[i]] != _NO_ENTITY, best[i]))


def _word_index(wanted: Any, words: list[Word]) -> int:
    if not isinstance(wanted, str):
        return position(wanted, len(words), "The target's word")
    texts = [word.text for word in words]
    if wanted.strip() not in texts:
        raise BadInput(
            f"The target's word {wanted!r:.60} is not among the words, {reprlib.repr(texts):.200}. "
            "Spell it as the text does, or give its number."
        )
    return texts.index(wanted.strip())
