import json

import triton_python_backend_utils as pb_utils


class TritonPythonModel:
    def initialize(self, args):
        parameters = json.loads(args["model_config"])["parameters"]
        self.factor = float(parameters["factor"]["string_value"])

    def execute(self, requests):
        scaled = [request.inputs()[0].as_numpy() * self.factor for request in requests]
        return [pb_utils.InferenceResponse([pb_utils.Tensor("SCALED", each)]) for each in scaled]
