"""Turns tokens into text as they come, never giving out text that a later token would change."""

from collections.abc import Sequence

from transformers import PreTrainedTokenizerBase

_HALF_A_CHARACTER = "\ufffd"
# Tidying removes the space before such endings as "n't", so it looks this far ahead.
_TIDY_REACH = 3


class Detokenizer:
    """The pieces that it returns add up to what decoding all the tokens at once would give."""

    def __init__(
        self, tokenizer: PreTrainedTokenizerBase, preceding: Sequence[int], tidy: bool
    ) -> None:
        self._tokenizer = tokenizer
        self._tidy = tidy
        self._untidied = ""
        # A token's text depends on the one before it, which decides on a leading space.
        self._context = list(preceding)
        self._context_length = len(self._decode(self._context))
        self._unread: list[int] = []

    def add(self, token: int, is_last: bool) -> str:
        self._unread.append(token)
        text = self._decode(self._context + self._unread)[self._context_length :]
        if not is_last and text.endswith(_HALF_A_CHARACTER):
            return ""
        if text:
            self._context, self._unread = self._unread, []
            self._context_length = len(self._decode(self._context))
        return self._tidied(text, is_last) if self._tidy else text

    def _decode(self, tokens: list[int]) -> str:
        options = {"skip_special_tokens": True, "clean_up_tokenization_spaces": False}
        return str(self._tokenizer.decode(tokens, **options))

    def _tidied(self, text: str, is_last: bool) -> str:
        text = self._untidied + text
        cut = len(text)
        while not is_last and (space := text.rfind(" ", max(0, cut - _TIDY_REACH), cut)) >= 0:
            cut = space
        self._untidied = text[cut:]
        return self._tokenizer.clean_up_tokenization(text[:cut])


class StopFilter:
    """Ends the text at the first stop sequence, holding back what may be the start of one."""

    def __init__(self, stops: Sequence[str], keep_stop: bool) -> None:
        self.has_stopped = False
        self._stops = stops
        self._keep_stop = keep_stop
        self._held = ""

    def add(self, text: str, is_last: bool) -> str:
        text = self._held + text
        # The one that ends first wins, so that it does not matter how the text was split.
        found = [(at + len(stop), at) for stop in self._stops if (at := text.find(stop)) >= 0]
        if found:
            self.has_stopped = True
            end, start = min(found)
            return text[: end if self._keep_stop else start]
        cut = len(text)
        if not is_last:
            cut = next((at for at in range(cut) if self._begins_a_stop(text[at:])), cut)
        self._held = text[cut:]
        return text[:cut]

    def _begins_a_stop(self, text: str) -> bool:
        return any(stop.startswith(text) for stop in self._stops)
