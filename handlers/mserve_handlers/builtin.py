"""The handlers that ship with mserve, described without importing them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from mserve_handlers.errors import HandlerError
from mserve_handlers.huggingface.detect import GENERATION_TASKS, task_of


@dataclass(frozen=True)
class Builtin:
    entry_point: str
    # Heavy modules that a template process imports once, ahead of its workers.
    libraries: tuple[str, ...]
    # Keys of model-config.yaml that apply when the user has not set them.
    defaults: Mapping[str, Any] = field(default_factory=dict)


HUGGING_FACE = "huggingface"
HUGGING_FACE_GENERATION = "huggingface_generation"

_TRANSFORMERS = ("torch", "transformers")
_VISION = ("torch", "torchvision")
_DEEP_QUEUE = {"jobQueueSize": 1024}  # Triton's clients expect to queue without limit.
BUILTINS = {
    HUGGING_FACE: Builtin(
        "mserve_handlers.huggingface.handler:HuggingFaceHandler",
        _TRANSFORMERS,
        {"batchSize": 32, "maxBatchDelay": 5, "jobQueueSize": 1024},
    ),
    HUGGING_FACE_GENERATION: Builtin(
        "mserve_handlers.huggingface.generation.handler:GenerationHandler",
        _TRANSFORMERS,
        {"asyncCommunication": True},
    ),
    "huggingface_example": Builtin(
        "mserve_handlers.huggingface.example.handler:ExampleHandler",
        _TRANSFORMERS,
        {"batchSize": 32, "maxBatchDelay": 5},
    ),
    "base_handler": Builtin("mserve_handlers.base:BaseHandler", ("torch",)),
    "image_classifier": Builtin("mserve_handlers.vision.classifier:ImageClassifier", _VISION),
    "object_detector": Builtin("mserve_handlers.vision.detector:ObjectDetector", _VISION),
    "image_segmenter": Builtin("mserve_handlers.vision.segmenter:ImageSegmenter", _VISION),
    "text_classifier": Builtin("mserve_handlers.text.classifier:TextClassifier", ("torch",)),
    "triton_python": Builtin(
        "mserve_handlers.triton.python_model:PythonModel", ("numpy",), _DEEP_QUEUE
    ),
    "triton_onnx": Builtin("mserve_handlers.triton.onnx_model:OnnxModel", ("numpy",), _DEEP_QUEUE),
    "triton_torchscript": Builtin(
        "mserve_handlers.triton.torchscript_model:TorchScriptModel", ("torch",), _DEEP_QUEUE
    ),
    "triton_ensemble": Builtin("mserve_handlers.triton.ensemble:Ensemble", ("numpy",), _DEEP_QUEUE),
}

# TorchServe's built-in handlers for other vendors' engines.
UNSUPPORTED = {
    "dali_image_classifier": "NVIDIA DALI",
    "vllm_handler": "vLLM",
    "trt_llm_handler": "TensorRT-LLM",
}


def specialise(handler: str, folder: Path, model_config: Mapping[str, Any]) -> str:
    """The name of the handler that really serves this model."""
    if handler != HUGGING_FACE:
        return handler
    try:
        generates = task_of(folder, model_config) in GENERATION_TASKS
    except (HandlerError, OSError):
        return handler  # It meets the same fault as it loads, and reports it.
    return HUGGING_FACE_GENERATION if generates else handler
