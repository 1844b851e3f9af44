"""Streams the words of a text. After the first, it waits for the file named by `gate`, if any."""

import json
import time
from pathlib import Path

import numpy as np
import triton_python_backend_utils as pb_utils


class TritonPythonModel:
    def execute(self, requests):
        for request in requests:
            sender = request.get_response_sender()
            gate = json.loads(request.parameters()).get("gate")
            for word in pb_utils.get_input_tensor_by_name(request, "TEXT").as_numpy()[0].split():
                sender.send(
                    pb_utils.InferenceResponse(
                        [pb_utils.Tensor("WORD", np.array([word], dtype=object))]
                    )
                )
                deadline = time.monotonic() + 90
                while gate and not Path(gate).exists() and time.monotonic() < deadline:
                    time.sleep(0.02)
            sender.send(flags=pb_utils.TRITONSERVER_RESPONSE_COMPLETE_FINAL)
