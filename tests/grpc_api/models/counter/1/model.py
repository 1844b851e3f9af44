import numpy as np
import triton_python_backend_utils as pb


class TritonPythonModel:
    def execute(self, requests):
        for request in requests:
            sender = request.get_response_sender()
            for n in range(pb.get_input_tensor_by_name(request, "X").as_numpy().item()):
                sender.send(pb.InferenceResponse([pb.Tensor("Y", np.array([n], np.int8))]))
            sender.send(flags=pb.TRITONSERVER_RESPONSE_COMPLETE_FINAL)
