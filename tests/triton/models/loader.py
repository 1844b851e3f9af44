"""Loads the models that its config names, and then does what each request says."""

import json

import numpy as np
import triton_python_backend_utils as pb_utils


class TritonPythonModel:
    def initialize(self, args):
        for name in json.loads(args["model_config"]).get("parameters", ()):
            pb_utils.load_model(model_name=name)

    def execute(self, requests):
        (request,) = requests
        order = json.loads(request.parameters())
        getattr(pb_utils, order.pop("do"))(**order)
        is_ready = np.float32([pb_utils.is_model_ready(order["model_name"])])
        return [pb_utils.InferenceResponse([pb_utils.Tensor("Y", is_ready)])]
