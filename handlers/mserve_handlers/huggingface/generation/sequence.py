"""One order being generated: what it has so far, and whether it has ended."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from transformers import LogitsProcessorList

from mserve_handlers.huggingface.generation.model import LanguageModel
from mserve_handlers.huggingface.generation.order import Ending, Order, Piece
from mserve_handlers.huggingface.generation.text import Detokenizer, StopFilter

Deliver = Callable[[Piece | Exception], None]


class Sequence:
    """Only `ended` may be touched outside the engine's thread. Setting it cancels the rest."""

    def __init__(self, model: LanguageModel, order: Order, index: int, deliver: Deliver) -> None:
        self.order = order
        self.ended = False
        self.beams: int = model.option(order.options, "num_beams") or 1
        self._model = model
        self._index = index
        self._deliver = deliver
        self._tokens: list[int] = []
        self._scores: Tensor | None = None
        self._stops = StopFilter([*order.stops, *model.stops], order.keep_stop)
        self._text: Detokenizer | None = None

    def generate(self, **hooks: Any) -> Any:
        """Call transformers' `generate`, so that the whole generation_config applies."""
        return self._model.generate(
            self.order.prompt,
            **self.order.options,
            max_new_tokens=self.order.max_new_tokens,
            logits_processor=LogitsProcessorList([self._score]),
            **hooks,
        )

    def accept(self, token: int, is_last: bool = False) -> None:
        self._tokens.append(token)
        is_full = len(self._tokens) >= self.order.max_new_tokens
        is_end = token in self._model.end_tokens
        is_last = is_last or is_full or is_end
        self._text = self._text or self._model.detokenizer(self.order)
        text = self._stops.add(self._text.add(token, is_last), is_last)

        ending = None
        if self._stops.has_stopped:
            ending = Ending.STOP_SEQUENCE
        elif is_last:
            # Some models force an end token into the last place, although the text is cut short.
            was_forced = is_full and self._model.option(self.order.options, "forced_eos_token_id")
            ending = Ending.END_TOKEN if is_end and not was_forced else Ending.LENGTH
        if ending:
            self.ended = True
        self._deliver(Piece(self._index, token, text, self._logprob(token), ending))

    def fail(self, error: Exception) -> None:
        self.ended = True
        self._deliver(error)

    def _score(self, tokens: Tensor, scores: Tensor) -> Tensor:
        """Applies OpenAI's penalties, which count the generated tokens and not the prompt's."""
        order = self.order
        if order.presence_penalty or order.frequency_penalty:
            generated = tokens[:, 1 if self._model.has_encoder else len(order.prompt) :]
            counts = torch.zeros_like(scores).scatter_(1, generated, 1.0, reduce="add")
            scores = (
                scores - order.frequency_penalty * counts - order.presence_penalty * (counts > 0)
            )
        if order.wants_logprobs and self.beams == 1:
            self._scores = scores[0].log_softmax(-1)
        return scores

    def _logprob(self, token: int) -> float | None:
        return None if self._scores is None else self._scores[token].item()
