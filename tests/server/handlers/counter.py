"""Continuous batching: counts down from the request's number, one step at a time."""


class Counter:
    def initialize(self, context):
        self.left = {}

    def handle(self, data, context):
        ids = list(context.request_ids.values())
        for id, row in zip(ids, data, strict=True):
            self.left[id] = int(row["body"]) if row else self.left[id] - 1
        context.stopping_criteria = [lambda step: step.startswith("0/")] * len(ids)
        return [f"{self.left[id]}/{len(ids)} " for id in ids]
