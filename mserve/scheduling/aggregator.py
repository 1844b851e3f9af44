"""Decides whether a free worker takes a part-filled batch now or waits for more."""

import math

FRUITLESS_WAITS = 8


class Aggregator:
    """Waits up to the batch delay, but learns when waiting is pointless.

    A fixed group of callers, each waiting for its answer, never fills a larger batch. After several
    waits in a row have run out, a batch as large as the largest of them leaves at once. Waiting
    resumes when more callers than that show up.
    """

    def __init__(self, batch_size: int, delay_s: float) -> None:
        self._batch_size = batch_size
        self._delay_s = delay_s
        self._enough = batch_size
        self._expired_sizes: list[int] = []
        self.send_at = math.inf  # When the present wait runs out.

    @property
    def is_waiting(self) -> bool:
        return self.send_at != math.inf

    def should_send(self, waiting: int, now: float) -> bool:
        """Asked while a worker is free and `waiting` requests are queued for it."""
        if waiting >= self._enough or not self._delay_s:
            self._expired_sizes.clear()
        elif now >= self.send_at:
            self._learn(waiting)
        else:
            self.send_at = min(self.send_at, now + self._delay_s)
            return False
        self.stop_waiting()
        return True

    def saw_callers(self, count: int) -> None:
        """Told regularly how many requests are queued or running."""
        if count > self._enough:
            self._enough = self._batch_size

    def stop_waiting(self) -> None:
        self.send_at = math.inf

    def _learn(self, size: int) -> None:
        self._expired_sizes.append(size)
        if len(self._expired_sizes) == FRUITLESS_WAITS:
            self._enough = max(self._expired_sizes)
            self._expired_sizes.clear()
