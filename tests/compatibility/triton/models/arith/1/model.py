import triton_python_backend_utils as pb_utils


class TritonPythonModel:
    def execute(self, requests):
        return [self.answer(request) for request in requests]

    def answer(self, request):
        left, right = (
            pb_utils.get_input_tensor_by_name(request, name).as_numpy()
            for name in ("LEFT", "RIGHT")
        )
        return pb_utils.InferenceResponse(
            output_tensors=[
                pb_utils.Tensor("TOTAL", left + right),
                pb_utils.Tensor("PRODUCT", left * right),
            ]
        )
