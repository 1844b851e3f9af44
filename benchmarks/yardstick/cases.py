"""The bodies that a workload sends, and the answers that they should get."""

import random
from array import array
from pathlib import Path
from typing import NamedTuple

from benchmarks.yardstick.workloads import Workload

LABELS = {"0": b"NEGATIVE", "1": b"POSITIVE"}
SUBJECTS = [
    "the film",
    "the script",
    "her performance",
    "the second half",
    "this sequel",
    "the score",
    "the ending",
    "its dialogue",
]
OPINIONS = (
    [
        "is tedious",
        "falls flat",
        "is a clumsy , joyless mess",
        "wastes a promising idea",
        "feels stale and overlong",
    ],
    [
        "is superb",
        "works beautifully",
        "is a warm , witty delight",
        "rewards close attention",
        "feels fresh and heartfelt",
    ],
)
ASIDES = [
    "",
    "",
    "from start to finish",
    "for most of its two hours",
    "in nearly every scene",
    "on a second viewing",
]


class Case(NamedTuple):
    body: bytes
    expected: bytes | None
    """None where only the other servers' answers can tell."""


def cases_for(load: Workload, texts: Path | None) -> list[Case]:
    if load.kind == "echo":
        return [Case(b"x" * load.body_bytes, b"%d" % load.body_bytes)]
    if load.kind == "tensor":
        values = range(load.body_bytes // 4)
        doubled = (2 * value for value in values)
        return [Case(array("f", values).tobytes(), array("f", doubled).tobytes())]
    return read_cases(texts) if texts else [Case(text.encode(), None) for text in sentences(1000)]


def read_cases(file: Path) -> list[Case]:
    """One text a line, optionally followed by a tab and 0 (negative) or 1 (positive)."""
    cases = []
    for number, line in enumerate(file.read_text("utf-8-sig").split("\n"), 1):
        text, _, label = (part.strip() for part in line.partition("\t"))
        if label and label not in LABELS:
            raise SystemExit(f"{file}:{number}: the label is {label!r}. Use 0, 1 or none.")
        if text:
            cases.append(Case(text.encode(), LABELS.get(label)))
    if not cases:
        raise SystemExit(f"{file} has no texts. Put one on each line.")
    return cases


def sentences(count: int) -> list[str]:
    """Review sentences of 5 to about 50 words, 20 on average: padding depends on that mix."""
    draw, made = random.Random(0), []
    for _ in range(count):
        opinions = draw.choice(OPINIONS)
        [length] = draw.choices((1, 2, 3, 4), weights=(34, 39, 21, 6))
        clauses = (
            " ".join(map(draw.choice, (SUBJECTS, opinions, ASIDES))).strip() for _ in range(length)
        )
        made.append(" , and ".join(clauses) + " .")
    return made
