"""Doubles a tensor."""

import triton_python_backend_utils as pb


class TritonPythonModel:
    def execute(self, requests):
        arrays = (pb.get_input_tensor_by_name(request, "IN").as_numpy() for request in requests)
        return [pb.InferenceResponse([pb.Tensor("OUT", array * 2)]) for array in arrays]
