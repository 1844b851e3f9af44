"""The `text_classifier` handler."""

import itertools
from collections.abc import Sequence
from typing import Any

import torch

from mserve_handlers.errors import PredictionException
from mserve_handlers.labels import map_class_to_label
from mserve_handlers.profiling import timed
from mserve_handlers.rows import required_payload
from mserve_handlers.targets import class_target
from mserve_handlers.text.handler import TextHandler
from mserve_handlers.text.tokens import ngrams_iterator

_UNKNOWN = "<unk>"


class Texts(tuple[torch.Tensor, list[str]]):
    """A batch's ids and words, end to end. Subclasses unpack it as a pair."""

    # Where each text starts among the ids.
    offsets: Sequence[int]


class TextClassifier(TextHandler):
    """Calls `model(ids, offsets)`, and answers with `{label: probability}` for every class."""

    ngrams = 2

    @timed
    def preprocess(self, data: Any) -> Any:
        words = [self.__words(_text(row)) for row in data]
        ids = [[self.__id(token) for token in ngrams_iterator(own, self.ngrams)] for own in words]
        joined = torch.tensor([*itertools.chain(*ids)], dtype=torch.long, device=self.device)
        texts = Texts((joined, [*itertools.chain(*words)]))
        texts.offsets = [0, *itertools.accumulate(map(len, ids[:-1]))]
        return texts

    def inference(self, data: Any, *args: Any, **kwargs: Any) -> Any:
        # A subclass's own `preprocess` gives a plain pair, for one text.
        offsets = torch.tensor(getattr(data, "offsets", [0]), device=self.device)
        return super().inference(data[0], offsets, *args, **kwargs)

    @timed
    def postprocess(self, data: Any) -> Any:
        return map_class_to_label(data.softmax(dim=-1).tolist(), self.mapping)

    def get_insights(self, text_preprocess: Any, _: Any, target: Any = 0) -> Any:
        ids, words = text_preprocess
        if not len(ids):
            raise PredictionException("The text has no words to explain.", 400)
        attributions = self.lig.attribute(
            ids,
            torch.zeros_like(ids),
            target=class_target(target, self.inference(text_preprocess)),
            additional_forward_args=torch.tensor([0], device=self.device),
        )
        importances = self.summarize_attributions(attributions).tolist()
        return [{"importances": importances, "words": self.get_word_token(words)}]

    def __words(self, text: str) -> list[str]:
        text = self._expand_contractions(self._remove_html_tags(text).lower())
        return self._tokenize(self._remove_punctuation(self._remove_accented_characters(text)))

    def __id(self, token: str) -> Any:
        # torchtext's vocabularies have a default for unknown tokens. A plain dict has none.
        try:
            return self.source_vocab[token]
        except KeyError as error:
            if _UNKNOWN in self.source_vocab:
                return self.source_vocab[_UNKNOWN]
            raise PredictionException(
                f"The model's vocabulary has neither {token!r:.80} nor {_UNKNOWN!r}.", 400
            ) from error


def _text(row: Any) -> str:
    value = required_payload(row, "text")
    if isinstance(value, str):
        return value
    try:
        return str(value, "utf-8")
    except (TypeError, UnicodeDecodeError) as error:
        raise PredictionException(f"The request must be UTF-8 text: {error}.", 400) from error
