"""A timer that is cheap to set again and again."""

import asyncio
import math
import time
from collections.abc import Callable


class Alarm:
    def __init__(self, ring: Callable[[], None]) -> None:
        self._ring = ring
        self._timer: asyncio.TimerHandle | None = None
        self._set_for = math.inf

    def ring_by(self, moment: float) -> None:
        """An alarm that is set too early is left alone: whoever it wakes will set it again."""
        if moment < self._set_for:
            self.cancel()
            whole_ms = math.ceil(max(0.0, moment - time.monotonic()) * 1000)  # The loop's unit.
            self._timer = asyncio.get_running_loop().call_later(whole_ms / 1000, self._go_off)
            self._set_for = moment

    def cancel(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer, self._set_for = None, math.inf

    def _go_off(self) -> None:
        self.cancel()
        self._ring()
