"""The example's four modes, each with its replies' shapes."""

import reprlib
from collections.abc import Sequence
from typing import Any

import torch
import transformers
from torch import Tensor

from mserve_handlers.huggingface.bodies import BadInput
from mserve_handlers.huggingface.example.files import load_labels
from mserve_handlers.huggingface.example.model import Archive, Mode, Reply
from mserve_handlers.huggingface.explain.targets import label_index, position
from mserve_handlers.huggingface.media.turns import in_turn
from mserve_handlers.huggingface.tasks.encoder import PROBE, labels_of
from mserve_handlers.huggingface.tasks.question_answering import read_logits
from mserve_handlers.huggingface.tokens import Tokens


class Labelling(Mode):
    def __init__(self, archive: Archive) -> None:
        super().__init__(archive)
        count = self.padded_outputs(self.encode(PROBE[:1]))[0].shape[-1]
        own = [] if self.is_traced else labels_of(self.model)
        self.labels = load_labels(archive.folder, count, own)


class SequenceClassification(Labelling):
    auto_class = transformers.AutoModelForSequenceClassification

    def __init__(self, archive: Archive) -> None:
        super().__init__(archive)
        self.start_runner(lambda run, batch: run(**batch).logits[:, None], first_token_only=True)

    def predict(self, sequences: Sequence[Tokens]) -> list[Any]:
        if self.runner:
            logits = self.runner.run(sequences)
        else:
            logits = [self.padded_outputs(tokens)[0] for tokens in sequences]
        return [self.labels[int(row.argmax())] for row in logits]

    def explain(self, tokens: Tokens, target: Any) -> Reply:
        label = label_index(target, self.labels)
        if label is None:
            label = int(self.attributor.predict(tokens).logits.argmax())
        return (yield from self.importances(tokens, lambda output: output.logits[:, label]))


class TokenClassification(Labelling):
    auto_class = transformers.AutoModelForTokenClassification

    def predict(self, sequences: Sequence[Tokens]) -> list[Any]:
        return [self._label(tokens) for tokens in sequences]

    def explain(self, tokens: Tokens, target: Any) -> Reply:
        logits = self.attributor.predict(tokens).logits[0]
        if target is None:
            # The surest token that has any label but the commonest, which is "no entity".
            scores, labels = logits.softmax(-1).max(-1)
            target = (int((scores + (labels != labels.mode().values)).argmax()), None)
        if not (isinstance(target, list | tuple) and len(target) == 2):
            raise BadInput(
                f"The target is {reprlib.repr(target):.60}, but must be a token's position and a "
                "label, such as [1, 2]."
            )
        token = position(target[0], len(logits), "The target's token")
        label = label_index(target[1], self.labels)
        if label is None:
            label = int(logits[token].argmax())
        return (yield from self.importances(tokens, lambda output: output.logits[:, token, label]))

    def _label(self, tokens: Tokens) -> list[tuple[str, str]]:
        # The reply labels the padding too, so it has to be computed.
        best = self.padded_outputs(tokens)[0].argmax(-1).tolist()
        pieces = self.tokenizer.convert_ids_to_tokens(self.padded(tokens))
        return [(piece, self.labels[index]) for piece, index in zip(pieces, best, strict=True)]


class QuestionAnswering(Mode):
    auto_class = transformers.AutoModelForQuestionAnswering

    def __init__(self, archive: Archive) -> None:
        super().__init__(archive)
        self.start_runner(read_logits, first_token_only=False)

    def predict(self, sequences: Sequence[Tokens]) -> list[Any]:
        if self.runner:
            logits = self.runner.run(sequences)
        else:
            logits = [torch.stack(self.padded_outputs(tokens)[:2], -1) for tokens in sequences]
        return [self._answer(*pair) for pair in zip(sequences, logits, strict=True)]

    def explain(self, tokens: Tokens, target: Any) -> Reply:
        reply: dict[str, Any] = {"words": self.words(tokens)}
        for side in ("start", "end"):
            explained = yield from self._explain_side(tokens, target, f"{side}_logits")
            reply[f"importances_answer_{side}"] = explained["importances"]
            reply[f"delta_{side}"] = explained["delta"]
        return reply

    def _explain_side(self, tokens: Tokens, target: Any, logits: str) -> Reply:
        if target is None:
            target = int(self.attributor.predict(tokens)[logits].argmax())
        token = position(target, len(tokens["input_ids"]), "The target, a token's position,")
        return (yield from self.importances(tokens, lambda output: output[logits][:, token]))

    def _answer(self, tokens: Tokens, logits: Tensor) -> str:
        ids = tokens["input_ids"]
        start, end = logits[: len(ids)].argmax(0).tolist()
        pieces = self.tokenizer.convert_ids_to_tokens(ids[start : end + 1])
        return self.tokenizer.convert_tokens_to_string(list(pieces))


class TextGeneration(Mode):
    auto_class = transformers.AutoModelForCausalLM
    forward_options = {"use_cache": False, "logits_to_keep": 1}  # noqa: RUF012

    def predict(self, sequences: Sequence[Tokens]) -> list[Any]:
        return [in_turn(self._continue, tokens["input_ids"]) for tokens in sequences]

    def explain(self, tokens: Tokens, target: Any) -> Reply:
        """What speaks for the next token, which the target may give by its id or its text."""
        logits = self.attributor.predict(tokens).logits[0, -1]
        if target is None:
            target = int(logits.argmax())
        elif isinstance(target, str) and target and target.isprintable():
            target = self.tokenizer.encode(target[:100], add_special_tokens=False)[0]
        token = position(target, len(logits), "The target, the next token's id,")
        reply = yield from self.importances(tokens, lambda output: output.logits[:, -1, token])
        return reply | {"target": self.tokenizer.decode([token])}

    def _continue(self, prompt: list[int]) -> Any:
        positions = getattr(self.model.config, "max_position_embeddings", 2 * self.max_length)
        ids = torch.tensor([prompt], device=self.archive.device)
        output = self.model.generate(
            ids,
            attention_mask=torch.ones_like(ids),
            max_new_tokens=min(self.max_length, positions - len(prompt)),
            do_sample=True,
            top_p=0.95,
            top_k=60,
            pad_token_id=self.tokenizer.eos_token_id,
        )
        return self.tokenizer.decode(output[0], skip_special_tokens=True)


MODES: dict[str, type[Mode]] = {
    "sequence_classification": SequenceClassification,
    "token_classification": TokenClassification,
    "question_answering": QuestionAnswering,
    "text_generation": TextGeneration,
}
