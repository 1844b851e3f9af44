"""What the server asks of the probe, and what it is told."""

import msgspec

from mserve_handlers.diagnosis import Diagnosis
from mserve_handlers.triton.config import Config, Manifest


class Question(msgspec.Struct):
    folder: str
    manifest: Manifest
    modules: dict[str, str]  # To look for, each with a statement that imports it.
    timeout_s: float


class Report(msgspec.Struct):
    config: Config
    failure: Diagnosis | None = None
    warnings: list[str] = []
