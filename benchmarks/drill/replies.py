"""What came back for a request, and whether it was that request's own answer."""

import json
from collections import Counter
from dataclasses import dataclass
from typing import Any


@dataclass
class Reply:
    status: object  # the HTTP status, or a word that says why there was none
    text: str
    sent: float
    done: float
    id: str = ""

    @property
    def seconds(self) -> float:
        return self.done - self.sent

    @property
    def ok(self) -> bool:
        """200, and the answer to this very request."""
        return self.status == 200 and self.field("id") == self.id

    @property
    def gist(self) -> str:
        text = " ".join(str(self.field("message") or self.text).split())
        return f'{self.status} "{text[:100]}"' if text else str(self.status)

    def field(self, name: str) -> Any:
        try:
            return json.loads(self.text).get(name)
        except (ValueError, AttributeError):
            return None

    def within(self, low: int, high: int) -> bool:
        return isinstance(self.status, int) and low <= self.status <= high


def tally(replies: list[Reply]) -> str:
    bad = Counter("wrong reply" if r.status == 200 else r.status for r in replies if not r.ok)
    kinds = ", ".join(f"{count}x {kind}" for kind, count in bad.most_common())
    return f"{sum(bad.values())} of {len(replies)} failed" + (f" ({kinds})" if bad else "")


def all_ok(replies: list[Reply]) -> bool:
    return bool(replies) and all(r.ok for r in replies)
