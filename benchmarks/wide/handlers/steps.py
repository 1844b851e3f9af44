"""Spends 20 ms in each of two steps."""

import time
from typing import Any


class Steps:
    def initialize(self, _context: Any) -> None:
        pass

    def preprocess(self, data: list[Any]) -> list[Any]:
        time.sleep(0.02)
        return data

    def inference(self, data: list[Any]) -> list[Any]:
        time.sleep(0.02)
        return data

    def postprocess(self, data: list[Any]) -> list[str]:
        return ["done"] * len(data)

    def handle(self, data: list[Any], _context: Any) -> list[str]:
        return self.postprocess(self.inference(self.preprocess(data)))
