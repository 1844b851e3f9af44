"""The handlers that ship with mserve, described without importing them."""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Builtin:
    entry_point: str
    # Heavy modules that a template process imports once, ahead of its workers.
    libraries: tuple[str, ...]
    # Keys of model-config.yaml that apply when the user has not set them.
    defaults: Mapping[str, int] = field(default_factory=dict)


HUGGING_FACE = "huggingface"

_VISION = ("torch", "torchvision")
BUILTINS = {
    HUGGING_FACE: Builtin(
        "mserve_handlers.huggingface.handler:HuggingFaceHandler",
        ("torch", "transformers"),
        {"batchSize": 32, "maxBatchDelay": 5, "jobQueueSize": 1024},
    ),
    "base_handler": Builtin("mserve_handlers.base:BaseHandler", ("torch",)),
    "image_classifier": Builtin("mserve_handlers.vision.classifier:ImageClassifier", _VISION),
    "object_detector": Builtin("mserve_handlers.vision.detector:ObjectDetector", _VISION),
    "image_segmenter": Builtin("mserve_handlers.vision.segmenter:ImageSegmenter", _VISION),
    "text_classifier": Builtin("mserve_handlers.text.classifier:TextClassifier", ("torch",)),
}

# TorchServe's built-in handlers for other vendors' engines.
UNSUPPORTED = {
    "dali_image_classifier": "NVIDIA DALI",
    "vllm_handler": "vLLM",
    "trt_llm_handler": "TensorRT-LLM",
}
