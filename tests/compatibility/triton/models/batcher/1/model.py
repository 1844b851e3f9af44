"""Squares numbers, and says how many requests shared the call. Zero and negatives fail."""

import numpy as np
import triton_python_backend_utils as pb_utils


class TritonPythonModel:
    def execute(self, requests):
        return [self.answer(request, len(requests)) for request in requests]

    def answer(self, request, mates):
        n = pb_utils.get_input_tensor_by_name(request, "N").as_numpy()
        if n.min() < 0:
            error = pb_utils.TritonError(f"{n.min()} is negative", pb_utils.TritonError.INVALID_ARG)
            return pb_utils.InferenceResponse(error=error)
        if n.min() == 0:
            return pb_utils.InferenceResponse(
                output_tensors=[], error=pb_utils.TritonError("zero upsets me")
            )
        return pb_utils.InferenceResponse(
            [pb_utils.Tensor("SQUARE", n * n), pb_utils.Tensor("MATES", np.full_like(n, mates))]
        )
