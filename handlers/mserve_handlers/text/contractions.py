"""English contractions and their long forms."""

import re

# Each ending, its long form, and the words that take it.
_REGULAR = (
    (
        "n't",
        "not",
        "are could did does do had has have is may might must need ought should was were would",
    ),
    ("'d", "would", "he i it she that there they we you"),
    ("'ll", "will", "he how i it she they we what who you"),
    ("'re", "are", "they we what you"),
    ("'s", "is", "he how it she that there what when where who why"),
    (
        "'ve",
        "have",
        "could i might must should so they to we what when where who why will would you",
    ),
)

CONTRACTION_MAP = {
    word + ending: f"{word} {long_form}"
    for ending, long_form, words in _REGULAR
    for word in words.split()
} | {
    "'cause": "because",
    "ain't": "is not",
    "can't": "cannot",
    "how'd": "how did",
    "i'm": "i am",
    "let's": "let us",
    "ma'am": "madam",
    "o'clock": "of the clock",
    "sha'n't": "shall not",
    "shan't": "shall not",
    "so's": "so as",
    "where'd": "where did",
    "won't": "will not",
    "y'all": "you all",
}

CONTRACTIONS_PATTERN = re.compile("|".join(CONTRACTION_MAP), re.IGNORECASE | re.ASCII)


def expand_contractions(text: str) -> str:
    """Spell contractions out, then drop every apostrophe.

    The first character stays, to keep its case, even where that turns "ain't" into "as not":
    a model must see the tokens here that it saw under TorchServe.
    """
    expanded = CONTRACTIONS_PATTERN.sub(
        lambda found: found[0][0] + CONTRACTION_MAP[found[0].lower()][1:], text
    )
    return expanded.replace("'", "")
