"""Tokenises with each token's place in the text, and shares a long text among windows."""

from typing import Any, NamedTuple

from mserve_handlers.huggingface.bodies import BadInput
from mserve_handlers.huggingface.tokens import Tokenizer, Tokens

# Prose has about four.
_CHARACTERS_PER_TOKEN = 16
HOW_TO_SEND_MORE = "Send it in parts, or raise handler.max_request_tokens in model-config.yaml."


class Window(NamedTuple):
    tokens: Tokens
    # Where the text's own tokens start in `tokens`, and which of its tokens they are.
    offset: int
    own: range


class Document:
    """A text, tokenised once, with whatever goes before it: special tokens and a question."""

    def __init__(self, tokenizer: Tokenizer, name: str, parts: tuple[str, ...], most: int) -> None:
        """The text is the last of `parts`. `most` is the number of tokens that it may take."""
        self.name, self.text, self._most = name, parts[-1], most
        if (size := sum(map(len, parts))) > most * _CHARACTERS_PER_TOKEN:
            raise BadInput(
                f"{name} has {size} characters, but at most {most * _CHARACTERS_PER_TOKEN} are "
                f"read. {HOW_TO_SEND_MORE}"
            )
        # Models that are padded on the left take the text first and the question last.
        step = -1 if tokenizer.plain.padding_side == "left" else 1
        encoded = tokenizer.tokenize(parts[::step], truncation=False)
        self._tokens: Tokens = dict(encoded.data)
        owners = encoded.sequence_ids()
        owner = len(parts) - 1 if step == 1 else 0
        if owner not in owners:
            raise BadInput(f"{name} has no tokens that this model knows. Send some words.")
        self._start = owners.index(owner)
        self._end = self._start + owners.count(owner)
        # The tokens that every window repeats, and how many of them are the question's.
        self.frame = len(owners) - owners.count(owner)
        self.question_length = self.frame - owners.count(None)

        own = slice(self._start, self._end)
        encoding: Any = encoded[0]
        self.ids: list[int] = encoding.ids[own]
        self.spans: list[tuple[int, int]] = encoding.offsets[own]
        self.words: list[int] = encoding.word_ids[own]

    def windows(self, size: int, overlap: int) -> list[Window]:
        """Windows of at most `size` tokens, each sharing `overlap` with the one before."""
        room, length = size - self.frame, len(self.ids)
        if length <= room:
            return [self.window(range(length))]
        if overlap >= room:
            raise BadInput(
                f"{self.name} needs several windows, but each has room for {max(room, 0)} of its "
                f"tokens and they overlap by {overlap}. Lower the stride"
                + (", or shorten the question." if self.question_length else ".")
            )
        starts = range(0, length - overlap, room - overlap)
        if (total := len(starts) * size) > self._most:
            raise BadInput(
                f"{self.name} takes {len(starts)} windows and {total} tokens, but one request may "
                f"have {self._most}. {HOW_TO_SEND_MORE}"
            )
        return [self.window(range(start, min(start + room, length))) for start in starts]

    def window(self, own: range) -> Window:
        start, end = self._start, self._end
        tokens = {
            name: values[:start] + values[start + own.start : start + own.stop] + values[end:]
            for name, values in self._tokens.items()
        }
        return Window(tokens, start, own)
