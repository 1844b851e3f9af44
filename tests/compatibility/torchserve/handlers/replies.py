"""A class entry point that answers in the way that the JSON request asks for."""

import time
from pathlib import Path

import torch
from ts.handler_utils.utils import send_intermediate_predict_response
from ts.metrics.dimension import Dimension
from ts.metrics.metric_type_enum import MetricTypes
from ts.utils.util import PredictionException


def wait_for(path):
    deadline = time.monotonic() + 20
    while not Path(path).exists():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.02)
    return True


class Replies:
    def __init__(self):
        self.initialized = 0
        self.served = 0

    def initialize(self, context):
        self.initialized += 1

    def handle(self, data, context):
        self.context, self.batch = context, len(data)
        self.served += len(data)
        asked = [dict(row["body"]) for row in data]
        if asked[0]["do"] == "too_many":
            return ["x"] * (len(data) + 1)
        return [getattr(self, ask.pop("do"))(i, **ask) for i, ask in enumerate(asked)]

    def echo(self, i, value):
        return value

    def state(self, i, value=None):
        return {
            "initialized": self.initialized,
            "served": self.served,
            "batch": self.batch,
            "value": value,
        }

    def binary(self, i):
        self.context.set_response_content_type(i, "image/png")
        return bytes(range(256))

    def tensor(self, i):
        return torch.arange(6, dtype=torch.float16).reshape(2, 3)

    def status(self, i, code, tag):
        self.context.set_response_status(code, "Chosen", i)
        self.context.set_response_header(i, "X-Tag", tag)
        return {"tag": tag, "batch": self.batch}

    def refuse(self, i, code, message):
        raise PredictionException(message, code)

    def crash(self, i):
        raise ValueError("this input cannot be scored")

    def hold(self, i, entered, gate):
        Path(entered).touch()
        return {"released": wait_for(gate)}

    def stream(self, i, gate):
        ids = self.context.request_ids
        send_intermediate_predict_response(["one\n"], ids, "more", 200, self.context)
        second = "two\n" if wait_for(gate) else "the first part was held back\n"
        send_intermediate_predict_response([second], ids, "more", 200, self.context)
        return "end\n"

    def measure(self, i, items, depth):
        metrics = self.context.metrics
        metrics.add_counter("BasketItems", items, dimensions=[Dimension("Shop", "north")])
        metrics.add_metric("ShelfDepth", depth, "count", metric_type=MetricTypes.GAUGE)
        metrics.add_time("LookupTime", 12.5, None, "ms")
        return "measured"
