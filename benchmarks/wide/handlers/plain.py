"""Handlers that do no work of their own, so that only the server is timed."""

import importlib
import time
from typing import Any

_PARTS = 100


def length(data: list[Any] | None, _context: Any) -> Any:
    return data and [str(len(row.get("body") or row["data"])) for row in data]


def filler(data: list[Any] | None, _context: Any) -> Any:
    return data and [b"x" * int(row.get("body") or row["data"]) for row in data]


def stream(data: list[Any] | None, context: Any) -> Any:
    send = importlib.import_module("ts.handler_utils.utils").send_intermediate_predict_response
    for _ in range(_PARTS if data else 0):
        send(["token "], context.request_ids, "OK", 200, context)
    return data and ["end"]


def nap(data: list[Any] | None, _context: Any) -> Any:
    time.sleep(0.05)
    return data and ["rested"]


def merge(data: list[Any] | None, _context: Any) -> Any:
    return data and [str(len(row)) for row in data]
