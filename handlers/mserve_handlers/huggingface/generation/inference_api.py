"""The Hugging Face Inference API's text generation, summarization and translation."""

from collections.abc import AsyncIterator
from typing import Annotated, Any, Literal

from msgspec import Meta

from mserve_handlers.huggingface.bodies import BadInput, Payload
from mserve_handlers.huggingface.generation.order import Ending, Order, Piece, text_of
from mserve_handlers.huggingface.generation.parameters import Count, Sampling, Size, read_parameters
from mserve_handlers.huggingface.generation.presets import preset
from mserve_handlers.huggingface.generation.prompts import Prompts
from mserve_handlers.huggingface.parameters import ungrouped

_USUAL_NEW_TOKENS = 256  # As in transformers' pipelines.
_IDLE = {
    "best_of": [1],
    "decoder_input_details": [False],
    "num_return_sequences": [1],
    "top_n_tokens": [0],
    "use_cache": [False, True],
    "watermark": [False],
}
_REASONS = {
    Ending.END_TOKEN: "eos_token",
    Ending.STOP_SEQUENCE: "stop_sequence",
    Ending.LENGTH: "length",
}
_SEARCH = ("num_beams", "length_penalty", "early_stopping", "no_repeat_ngram_size")
_LENGTHS = ("max_new_tokens", "min_new_tokens", "max_length", "min_length")


class _Parameters(Sampling, kw_only=True):
    max_new_tokens: Count | None = None
    min_new_tokens: Size | None = None
    max_length: Count | None = None
    min_length: Size | None = None
    num_beams: Annotated[int, Meta(ge=1, le=16)] | None = None
    length_penalty: Annotated[float, Meta(ge=-10, le=10)] | None = None
    early_stopping: bool | Literal["never"] | None = None
    no_repeat_ngram_size: Annotated[int, Meta(ge=0, le=100)] | None = None
    return_full_text: bool = False
    details: bool = False
    stream: bool = False
    truncate: Count | None = None
    truncation: bool | Literal["do_not_truncate", "longest_first", "only_first"] = False
    clean_up_tokenization_spaces: bool | None = None
    src_lang: str | None = None
    tgt_lang: str | None = None


class Generation:
    def __init__(self, payload: Payload, prompts: Prompts, task: str | None) -> None:
        self._texts = [payload.inputs] if isinstance(payload.inputs, str) else payload.inputs
        if not (isinstance(self._texts, list) and all(isinstance(t, str) for t in self._texts)):
            raise BadInput('"inputs" must be a text, or a list of texts.')
        prompts.check_count(len(self._texts))

        self._asked = asked = read_parameters(ungrouped(payload.parameters), _Parameters, _IDLE)
        self.streams = asked.stream
        if self.streams and len(self._texts) > 1:
            raise BadInput("A stream holds one text. Send one request for each, or do not stream.")

        self._special_tokens = set(prompts.tokenizer.all_special_ids)
        self._keys = _reply_keys(task, prompts.model.has_encoder)
        options = preset(prompts, task, asked.src_lang, asked.tgt_lang)
        prefix = options.pop("prefix", None) or ""
        options |= asked.options() | asked.given(*_SEARCH, *_LENGTHS)
        self.orders = [self._order(prompts, prefix + text, options) for text in self._texts]

    def whole(self, results: list[list[Piece]]) -> Any:
        replies = []
        for pieces in results:
            reply: dict[str, Any] = dict.fromkeys(self._keys, self._full_text(pieces))
            if self._asked.details:
                tokens = [self._token(piece) for piece in pieces]
                reply["details"] = self._details(pieces) | {"prefill": [], "tokens": tokens}
            replies.append(reply)
        return replies

    async def events(self, pieces: AsyncIterator[Piece]) -> AsyncIterator[Any]:
        seen = []
        async for piece in pieces:
            seen.append(piece)
            yield {
                "index": len(seen),
                "token": self._token(piece),
                "generated_text": self._full_text(seen) if piece.ending else None,
                "details": self._details(seen) if piece.ending and self._asked.details else None,
            }

    def error_event(self, message: str) -> Any:
        return {"error": message, "error_type": "generation"}

    def _order(self, prompts: Prompts, text: str, options: dict[str, Any]) -> Order:
        asked = self._asked
        if asked.truncate:
            prompt = prompts.encode(text, asked.truncate, keep_end=True)
        elif asked.truncation in (False, "do_not_truncate"):
            prompt = prompts.encode(text)
        else:
            reserved = 0 if prompts.model.has_encoder else asked.max_new_tokens or 1
            prompt = prompts.encode(text, max(prompts.max_length - reserved, 1))
        if asked.max_length and not asked.max_new_tokens:
            before = 1 if prompts.model.has_encoder else len(prompt)
            if asked.max_length <= before:
                raise BadInput(
                    f"max_length is {asked.max_length}, but it counts the {before} token(s) that "
                    "the text starts with. Use max_new_tokens."
                )
            options = options | {"max_new_tokens": asked.max_length - before}
        return Order(
            prompt,
            prompts.new_tokens(prompt, options, _USUAL_NEW_TOKENS),
            {name: value for name, value in options.items() if name != "max_new_tokens"},
            keep_stop=True,
            continues_prompt=True,
            tidy_spaces=asked.clean_up_tokenization_spaces,
            wants_logprobs=asked.details,
            **asked.order_fields(0),
        )

    def _full_text(self, pieces: list[Piece]) -> str:
        prompt = self._texts[pieces[0].index] if self._asked.return_full_text else ""
        return prompt + text_of(pieces)

    def _token(self, piece: Piece) -> dict[str, Any]:
        # Clients drop a special token's text, which here may be text that was held back.
        special = piece.token in self._special_tokens and not piece.text
        return {"id": piece.token, "text": piece.text, "logprob": piece.logprob, "special": special}

    def _details(self, pieces: list[Piece]) -> dict[str, Any]:
        order = self.orders[pieces[0].index]
        return {
            "finish_reason": _REASONS[pieces[-1].ending or Ending.LENGTH],
            "generated_tokens": len(pieces),
            "input_length": len(order.prompt),
            "seed": order.seed,
        }


def _reply_keys(task: str | None, has_encoder: bool) -> list[str]:
    if task == "summarization":
        return ["summary_text"]
    if task and task.startswith("translation"):
        return ["translation_text"]
    # A request does not say which of the three it is, and each client reads its own key.
    others = ["summary_text", "translation_text"] if has_encoder and not task else []
    return ["generated_text", *others]
