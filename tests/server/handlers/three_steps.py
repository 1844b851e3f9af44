"""Its inference of "first" ends only once "second" has been preprocessed."""

import threading


class ThreeSteps:
    def initialize(self, context):
        self.context = context
        self.second_is_prepared = threading.Event()

    def handle(self, data, context):
        return self.postprocess(self.inference(self.preprocess(data)))

    def preprocess(self, data):
        self.text = data[0]["body"].decode()
        if self.text == "second":
            self.second_is_prepared.set()
        return self.text

    def inference(self, text):
        self.second_is_prepared.wait()
        return text.upper()

    def postprocess(self, result):
        return [[result, self.text, self.context.get_request_id(0)]]
