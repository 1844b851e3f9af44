"""A TorchServe handler that returns its input, or raises if that starts with "!"."""


class Steps:
    def initialize(self, context):
        pass

    def preprocess(self, data):
        return [row.get("body") or row["data"] for row in data]

    def inference(self, bodies):
        if any(body.startswith(b"!") for body in bodies):
            raise KeyError("tripped")
        return bodies

    def postprocess(self, bodies):
        return [bytes(body) for body in bodies]

    def handle(self, data, context):
        return self.postprocess(self.inference(self.preprocess(data)))
