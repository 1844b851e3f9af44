"""Doubles a tensor by calling `doubler`."""

import triton_python_backend_utils as pb


class TritonPythonModel:
    def execute(self, requests):
        return [self.relay(request) for request in requests]

    def relay(self, request):
        inputs = [pb.get_input_tensor_by_name(request, "IN")]
        call = pb.InferenceRequest(
            model_name="doubler", requested_output_names=["OUT"], inputs=inputs
        )
        reply = call.exec()
        if reply.has_error():
            raise pb.TritonModelException(reply.error().message())
        return pb.InferenceResponse([pb.get_output_tensor_by_name(reply, "OUT")])
