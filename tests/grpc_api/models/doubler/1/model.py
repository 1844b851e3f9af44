import json
import time
from pathlib import Path

import triton_python_backend_utils as pb


class TritonPythonModel:
    def execute(self, requests):
        return [self.answer(request) for request in requests]

    def answer(self, request):
        parameters = json.loads(request.parameters())
        if "touch" in parameters:
            Path(parameters["touch"]).touch()
        while "wait_for" in parameters and not Path(parameters["wait_for"]).exists():
            time.sleep(0.005)
        x = pb.get_input_tensor_by_name(request, "X").as_numpy()
        return pb.InferenceResponse([pb.Tensor("Y", x * 2)])
