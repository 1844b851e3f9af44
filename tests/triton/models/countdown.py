"""Streams each value, and an error in place of a negative one, after `execute` has returned."""

import threading

import triton_python_backend_utils as pb_utils


class TritonPythonModel:
    def execute(self, requests):
        for request in requests:
            threading.Thread(target=self.stream, args=(request,)).start()

    def stream(self, request):
        sender = request.get_response_sender()
        for value in request.inputs()[0].as_numpy().reshape(-1, 1):
            error = pb_utils.TritonError("negative") if value < 0 else None
            sender.send(pb_utils.InferenceResponse([pb_utils.Tensor("Y", value)], error))
        sender.send(flags=pb_utils.TRITONSERVER_RESPONSE_COMPLETE_FINAL)
