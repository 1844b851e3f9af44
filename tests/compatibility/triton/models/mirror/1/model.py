"""Gives back each input that was sent, upside down."""

import triton_python_backend_utils as pb_utils


class TritonPythonModel:
    def execute(self, requests):
        return [
            pb_utils.InferenceResponse([flipped(tensor) for tensor in request.inputs()])
            for request in requests
        ]


def flipped(tensor):
    return pb_utils.Tensor(tensor.name().replace("IN_", "OUT_"), tensor.as_numpy()[::-1].copy())
