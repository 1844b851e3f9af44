"""What a request asks to have generated and what comes back, whichever API it uses."""

import secrets
from collections.abc import AsyncIterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any, Protocol


@dataclass(frozen=True)
class Order:
    prompt: list[int]
    max_new_tokens: int
    # Arguments of transformers' `generate`, which override the model's generation_config.
    options: Mapping[str, Any] = field(default_factory=dict)
    seed: int = field(default_factory=lambda: secrets.randbits(53))
    stops: Sequence[str] = ()
    keep_stop: bool = False
    # The text follows on from the prompt, so it keeps its leading space.
    continues_prompt: bool = False
    tidy_spaces: bool | None = None
    presence_penalty: float = 0.0
    frequency_penalty: float = 0.0
    wants_logprobs: bool = False


class Ending(Enum):
    END_TOKEN = auto()
    STOP_SEQUENCE = auto()
    LENGTH = auto()


@dataclass(frozen=True, slots=True)
class Piece:
    """One token. Its text may be empty, or may include text that earlier tokens held back."""

    index: int  # Which of the request's orders it belongs to.
    token: int
    text: str
    logprob: float | None
    ending: Ending | None


class Dialogue(Protocol):
    """One request in the words of its API."""

    orders: list[Order]
    streams: bool

    def whole(self, results: list[list[Piece]]) -> Any:
        """The reply, given each order's pieces."""

    def events(self, pieces: AsyncIterator[Piece]) -> AsyncIterator[Any]:
        """The data of each server-sent event."""

    def error_event(self, message: str) -> Any:
        """The data of the event that tells a stream's reader of a failure."""


def text_of(pieces: Sequence[Piece]) -> str:
    return "".join(piece.text for piece in pieces)
