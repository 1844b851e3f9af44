"""Finds the words that a sequence's tokens are pieces of."""

from collections.abc import Sequence
from dataclasses import dataclass

from tokenizers import Encoding


@dataclass
class Word:
    text: str
    # 1 for the second text of a pair.
    part: int
    # Characters, in that text.
    start: int
    end: int
    tokens: list[int]


def find_words(encoding: Encoding, parts: Sequence[str]) -> list[Word]:
    """The words of one text or a pair, spelled as they were sent. Special tokens are in none."""
    words: list[Word] = []
    previous = None
    pieces = zip(encoding.sequence_ids, encoding.word_ids, encoding.offsets, strict=True)
    for index, (part, word_id, (start, end)) in enumerate(pieces):
        if part is None:
            continue
        # Some tokenizers call a whole text one word, so a space also starts a new one.
        if (part, word_id) != previous or parts[part][words[-1].end : start + 1][:1].isspace():
            words.append(Word("", part, start, end, []))
        words[-1].end = end
        words[-1].tokens.append(index)
        previous = part, word_id
    for word in words:
        written = parts[word.part][word.start : word.end]
        word.text = written.strip() or written
        word.start += written.find(word.text)
        word.end = word.start + len(word.text)
    return words
