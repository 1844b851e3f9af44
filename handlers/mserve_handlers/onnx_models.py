"""Loading and running ONNX models."""

import logging
import sys
from typing import Any

import torch

from mserve_handlers.errors import HandlerError
from mserve_handlers.extras import require

logger = logging.getLogger(__name__)

# The element types that NumPy spells differently.
_NUMPY_TYPES = {"float": "float32", "double": "float64"}


def setup_ort_session(model_pt_path: str, map_location: str | None) -> Any:
    require("onnxruntime", "onnx")
    import onnxruntime

    providers: list[Any] = ["CPUExecutionProvider"]
    if map_location == "cuda":
        if "CUDAExecutionProvider" in onnxruntime.get_available_providers():
            providers.insert(
                0, ("CUDAExecutionProvider", {"device_id": torch.cuda.current_device()})
            )
        else:
            logger.warning("This ONNX model runs on the CPU. For the GPU, install onnxruntime-gpu.")
    options = onnxruntime.SessionOptions()
    # torch already has this worker's share of the cores.
    options.intra_op_num_threads = torch.get_num_threads()
    return onnxruntime.InferenceSession(model_pt_path, options, providers=providers)


def is_session(model: Any) -> bool:
    onnxruntime = sys.modules.get("onnxruntime")
    return onnxruntime is not None and isinstance(model, onnxruntime.InferenceSession)


def run_session(session: Any, *tensors: torch.Tensor) -> Any:
    """Call a session as if it were a torch module: tensors in, and a tensor or a tuple out."""
    inputs = session.get_inputs()
    if len(inputs) != len(tensors):
        raise HandlerError(
            f"The ONNX model takes {', '.join(wanted.name for wanted in inputs)}, but got "
            f"{len(tensors)} tensor(s). Override inference() and call self.model.run() there."
        )
    feed = {}
    for wanted, tensor in zip(inputs, tensors, strict=True):
        element = wanted.type.removeprefix("tensor(").removesuffix(")")
        dtype = _NUMPY_TYPES.get(element, element)
        feed[wanted.name] = tensor.numpy(force=True).astype(dtype, casting="same_kind", copy=False)
    outputs = tuple(map(torch.as_tensor, session.run(None, feed)))
    return outputs[0] if len(outputs) == 1 else outputs
