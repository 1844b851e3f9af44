"""Reports, as JSON, what the server shows to a model."""

import json
from pathlib import Path

import numpy as np
import triton_python_backend_utils as pb_utils
import wording


class TritonPythonModel:
    def initialize(self, args):
        self.args = args
        self.config = json.loads(args["model_config"])
        self.farewell = None
        pb_utils.Logger.log_info("probe is initialised")

    def execute(self, requests):
        responses = []
        for request in requests:
            topic = pb_utils.get_input_tensor_by_name(request, "TOPIC").as_numpy()[0].decode()
            report = json.dumps(getattr(self, f"on_{topic}")(request))
            responses.append(
                pb_utils.InferenceResponse(
                    [pb_utils.Tensor("REPORT", np.array([report], dtype=object))]
                )
            )
        return responses

    def finalize(self):
        if self.farewell:
            with Path(self.farewell).open("a") as journal:
                journal.write("finalized\n")

    def on_args(self, request):
        return {
            "args": self.args,
            "notes": Path(self.args["model_repository"], "notes.txt").read_text(),
        }

    def on_request(self, request):
        return {
            "id": request.request_id(),
            "parameters": json.loads(request.parameters()),
            "outputs": list(request.requested_output_names()),
        }

    def on_imports(self, request):
        import toolbox

        return [wording.WORD, toolbox.WORD]

    def on_helpers(self, request):
        topic = pb_utils.get_input_tensor_by_name(request, "TOPIC")
        tensor = pb_utils.Tensor("T", np.arange(6, dtype=np.int32).reshape(2, 3))
        failed = pb_utils.InferenceResponse(
            output_tensors=[], error=pb_utils.TritonError("no luck")
        )
        fine = pb_utils.InferenceResponse(output_tensors=[tensor])
        types = ("TYPE_BOOL", "TYPE_INT64", "TYPE_FP16", "TYPE_STRING")
        return {
            "text": [topic.as_numpy().dtype.name, type(topic.as_numpy()[0]).__name__],
            "tensor": [tensor.name(), list(tensor.shape()), tensor.is_cpu()],
            "dlpack": pb_utils.Tensor.from_dlpack("U", tensor.to_dlpack()).as_numpy().tolist(),
            "errors": [failed.has_error(), failed.error().message(), fine.has_error()],
            "found": [
                pb_utils.get_output_tensor_by_name(fine, "T").name(),
                pb_utils.get_input_config_by_name(self.config, "TOPIC")["dims"],
                pb_utils.get_output_config_by_name(self.config, "REPORT")["data_type"],
            ],
            "absent": [
                pb_utils.get_input_tensor_by_name(request, "NOPE"),
                pb_utils.get_output_tensor_by_name(fine, "NOPE"),
                pb_utils.get_output_config_by_name(self.config, "NOPE"),
            ],
            "types": [np.dtype(pb_utils.triton_string_to_numpy(name)).name for name in types],
            "decoupled": pb_utils.using_decoupled_model_transaction_policy(self.config),
            "folder": Path(pb_utils.get_model_dir()).parts[-2:],
        }

    def on_farewell(self, request):
        self.farewell = json.loads(request.parameters())["path"]

    def on_raise(self, request):
        raise ValueError("the probe tripped")
