"""Cleaning text and cutting it into tokens, with the results that torchtext gave."""

import re
from collections.abc import Callable, Iterator, Sequence

_ENTITY = re.compile(r"&([a-z0-9]+|#\d{1,6}|#x[0-9a-f]{1,6});", re.ASCII)
CLEANUP_REGEX = re.compile(f"<.*?>|{_ENTITY.pattern}", re.ASCII)

_SPACED_PUNCTUATION = str.maketrans(
    {mark: f" {mark} " for mark in "'.,()!?"} | {";": " ", ":": " "}
)


def remove_html(text: str) -> str:
    # No tag starts after a line's last ">", and searching there for one takes quadratic time.
    lines = (line.rpartition(">") for line in text.split("\n"))
    return "\n".join(
        CLEANUP_REGEX.sub("", head + bracket) + _ENTITY.sub("", tail)
        for head, bracket, tail in lines
    )


def basic_english(line: str) -> list[str]:
    return (
        line.lower().replace('"', "").replace("<br />", " ").translate(_SPACED_PUNCTUATION).split()
    )


def get_tokenizer(
    tokenizer: str | Callable[[str], list[str]] | None, language: str = "en"
) -> Callable[[str], list[str]]:
    if tokenizer is None:
        return str.split
    if callable(tokenizer):
        return tokenizer
    if (tokenizer, language) != ("basic_english", "en"):
        raise ValueError(
            f"There is no tokenizer {tokenizer!r} for {language!r}. "
            "Use 'basic_english' for 'en', None to split at spaces, or a function."
        )
    return basic_english


def ngrams_iterator(token_list: Sequence[str], ngrams: int) -> Iterator[str]:
    """The tokens, then each run of two, and so on up to runs of `ngrams`."""
    yield from token_list
    for length in range(2, ngrams + 1):
        for start in range(len(token_list) - length + 1):
            yield " ".join(token_list[start : start + length])
