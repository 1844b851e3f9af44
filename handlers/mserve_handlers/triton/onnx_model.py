"""The onnxruntime backend."""

import logging
import os
from typing import Any

import numpy as np

from mserve_handlers.context import Context
from mserve_handlers.errors import HandlerError, PredictionException
from mserve_handlers.extras import require
from mserve_handlers.triton.arrays import Array
from mserve_handlers.triton.config import Manifest
from mserve_handlers.triton.joined import JoiningAdapter
from mserve_handlers.triton.onnx_graph import completed

logger = logging.getLogger(__name__)


class OnnxModel(JoiningAdapter):
    def initialize(self, context: Context) -> None:
        super().initialize(context)
        self._session = open_session(self.manifest, self.gpu_id)
        completed(self.config, self._session)  # Raises where the two disagree.
        self._texts = [name for name, spec in self.inputs.items() if spec.datatype == "BYTES"]

    def run(self, inputs: dict[str, Array], outputs: list[str]) -> dict[str, Array]:
        for name in inputs.keys() & self._texts:
            inputs[name] = _decoded(name, inputs[name])
        return dict(zip(outputs, self._session.run(outputs, inputs), strict=True))


def open_session(manifest: Manifest, gpu_id: int | None, *, optimise: bool = True) -> Any:
    require("onnxruntime", "onnx")
    import onnxruntime

    options = onnxruntime.SessionOptions()
    chosen = manifest.config["parameters"].get("intra_op_thread_count", {}).get("string_value")
    threads = (chosen or os.environ.get("OMP_NUM_THREADS", "")).strip()  # This worker's share.
    options.intra_op_num_threads = int(threads) if threads.isdecimal() else 0
    if not optimise:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    providers: list[Any] = ["CPUExecutionProvider"]
    if gpu_id is not None and "CUDAExecutionProvider" in onnxruntime.get_available_providers():
        providers.insert(0, ("CUDAExecutionProvider", {"device_id": gpu_id}))
    elif gpu_id is not None:
        logger.warning("This ONNX model runs on the CPU. For the GPU, install onnxruntime-gpu.")
    # A model with its weights in files of their own may be a folder.
    file = manifest.file / "model.onnx" if manifest.file.is_dir() else manifest.file
    try:
        return onnxruntime.InferenceSession(str(file), options, providers=providers)
    except Exception as error:
        if type(error).__name__ not in ("InvalidProtobuf", "InvalidGraph", "InvalidArgument"):
            raise
        raise HandlerError(
            f"{file.name} ({file.stat().st_size:,} bytes) is not a valid ONNX model. Copy it "
            f"again or, if it is a Git LFS pointer, run `git lfs pull`. {error}"
        ) from error


def _decoded(name: str, array: Array) -> Array:
    try:
        texts = [element.decode() for element in array.ravel().tolist()]
    except UnicodeError as error:
        raise PredictionException(f"The input {name!r} is not UTF-8 text.", 400) from error
    return np.array(texts, dtype=object).reshape(array.shape)
