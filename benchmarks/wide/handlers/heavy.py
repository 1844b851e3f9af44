"""Reads a large file of weights."""

from pathlib import Path
from typing import Any

import torch


class Heavy:
    def initialize(self, context: Any) -> None:
        self.weights = torch.load(Path(context.system_properties["model_dir"], "heavy.pt"))

    def handle(self, data: list[Any], _context: Any) -> list[str]:
        return [str(len(self.weights))] * len(data)
