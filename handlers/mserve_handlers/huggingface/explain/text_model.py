"""What the explanations of all text tasks share: a plain model, words, and the reply."""

from typing import Any, ClassVar, NamedTuple

from mserve_handlers.errors import PredictionException
from mserve_handlers.huggingface.bodies import BadInput
from mserve_handlers.huggingface.checkpoint import Checkpoint
from mserve_handlers.huggingface.explain.embeddings import Pick, TokenAttributor
from mserve_handlers.huggingface.explain.integration import Work
from mserve_handlers.huggingface.explain.words import Word, find_words
from mserve_handlers.huggingface.inputs import read_each, read_text_or_pair
from mserve_handlers.huggingface.settings import Settings
from mserve_handlers.huggingface.tasks.encoder import labels_of
from mserve_handlers.huggingface.tokens import Tokenizer, Tokens


class Passage(NamedTuple):
    tokens: Tokens
    words: list[Word]


class TextModel:
    auto_class: ClassVar[Any]

    def __init__(self, checkpoint: Checkpoint, settings: Settings) -> None:
        self.settings = settings
        self.tokenizer = checkpoint.load_tokenizer()
        if not self.tokenizer.is_fast:
            raise PredictionException(
                f"{type(self.tokenizer).__name__} does not say where its tokens are in a text, so "
                "there are no words to explain. Package the model with a tokenizer.json.",
                501,
            )
        model = checkpoint.load_model(self.auto_class)
        self.labels = labels_of(model)
        self.limits = Tokenizer(self.tokenizer, model, settings.max_length)
        self.attributor = TokenAttributor(model, self.tokenizer, settings.explain_chunk_tokens)

    def read(self, inputs: Any, truncation: bool) -> Passage:
        texts = read_each(inputs, read_text_or_pair, self.settings.max_inputs)
        if len(texts) > 1:
            raise BadInput(f"An explanation takes one input, but there are {len(texts)}.")
        # This refuses whatever a prediction would.
        self.limits.encode_one(texts[0], truncation)
        kept = self.limits.shorten(texts[0], truncation)
        encoded = self.limits.tokenize(kept, truncation=True)
        if not (words := find_words(encoded[0], kept)):
            raise BadInput("The input has no tokens that this model knows. Send some words.")
        return Passage(dict(encoded.data), words)

    def reply(self, passage: Passage, target: Any, pick: Pick, steps: int) -> Work[dict[str, Any]]:
        attribution = yield from self.attributor.attribute(passage.tokens, pick, steps)
        values = attribution.values.tolist()
        return {
            "target": target,
            "words": [word.text for word in passage.words],
            "importances": [sum(values[i] for i in word.tokens) for word in passage.words],
            **attribution.summary(),
        }
