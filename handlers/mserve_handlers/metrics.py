"""`context.metrics`: a handler's own measurements, on their way to the frontend."""

from typing import Literal

import msgspec


class Sample(msgspec.Struct, array_like=True):
    """One measurement."""

    name: str
    kind: Literal["counter", "gauge", "histogram"]
    value: float
    unit: str
    labels: dict[str, str]
    request_id: str = ""


class Metrics:
    def __init__(self, model_name: str) -> None:
        self.model_name = model_name
        self._samples: list[Sample] = []

    def drain(self) -> list[Sample]:
        """Hand over what has been measured since the last call."""
        samples, self._samples = self._samples, []
        return samples
