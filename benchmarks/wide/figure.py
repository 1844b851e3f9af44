"""What a case reports: one figure for each row of the table."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Figure:
    label: str
    value: float
    unit: str
    bare: float | None = None  # The same work with no server, or the ideal.
    at_most: float | None = None
