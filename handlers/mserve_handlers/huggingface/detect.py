"""Finds a model's task in its own files. The frontend uses this, so it imports no transformers."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mserve_handlers.errors import HandlerError
from mserve_handlers.huggingface.files import (
    SENTENCE_MODEL_FILE,
    STAGES_FILE,
    read_json,
    weights_folder,
)

TEXT_GENERATION = "text-generation"
TEXT_TO_TEXT = "text2text-generation"
GENERATION_TASKS = (TEXT_GENERATION, TEXT_TO_TEXT)

_GIVE_TASK = (
    "Name the task with `mserve-archive --task`, or as `handler: {task: text-classification}` "
    "in model-config.yaml."
)
_OTHER_NAMES = {
    "text-classification": ("classification", "sentiment-analysis", "sequence-classification"),
    "token-classification": ("ner",),
    "question-answering": ("qa",),
    "zero-shot-classification": ("zero-shot",),
    "feature-extraction": ("embed", "embedding", "embeddings", "sentence-similarity"),
    "text-ranking": ("rerank", "reranker", "reranking"),
    "automatic-speech-recognition": ("asr", "speech-recognition", "speech-to-text"),
    "text-to-audio": ("text-to-speech",),
    TEXT_GENERATION: ("chat", "conversational", "generation"),
    TEXT_TO_TEXT: ("summarization", "text-to-text", "text2text", "translation"),
}
_ALIASES = {alias: task for task, aliases in _OTHER_NAMES.items() for alias in aliases}

# By the end of the class's name. The first match wins.
_BY_HEAD = {
    "ForSequenceClassification": "text-classification",
    "ForTokenClassification": "token-classification",
    "TapasForQuestionAnswering": "table-question-answering",
    "ViltForQuestionAnswering": "visual-question-answering",
    "BlipForQuestionAnswering": "visual-question-answering",
    "ForQuestionAnswering": "question-answering",
    "ForQuestionAnsweringSimple": "question-answering",
    "ForMaskedLM": "fill-mask",
    "ForCausalLM": TEXT_GENERATION,
    "LMHeadModel": TEXT_GENERATION,
    "ForImageClassification": "image-classification",
    "ForImageClassificationWithTeacher": "image-classification",
    "ForCTC": "automatic-speech-recognition",
    "SpeechEncoderDecoderModel": "automatic-speech-recognition",
    "ForAudioClassification": "audio-classification",
    "ForVideoClassification": "video-classification",
    "OwlViTForObjectDetection": "zero-shot-object-detection",
    "Owlv2ForObjectDetection": "zero-shot-object-detection",
    "GroundingDinoForObjectDetection": "zero-shot-object-detection",
    "ForObjectDetection": "object-detection",
    "Segmentation": "image-segmentation",
    "ForDepthEstimation": "depth-estimation",
    "VisionEncoderDecoderModel": "image-to-text",
    "CLIPModel": "zero-shot-image-classification",
    "SiglipModel": "zero-shot-image-classification",
    "ClapModel": "zero-shot-audio-classification",
    "SamModel": "mask-generation",
    "BarkModel": "text-to-audio",
    "VitsModel": "text-to-audio",
    "MusicgenForConditionalGeneration": "text-to-audio",
}
# These classes serve several tasks, which the rest of the config tells apart.
_SEQUENCE_TO_SEQUENCE = (
    "ForConditionalGeneration",
    "EncoderDecoderModel",
    "MarianMTModel",
    "T5WithLMHeadModel",
)
_AUDIO_KEYS = {"num_mel_bins", "conv_stride", "input_feat_per_channel", "encoder_num_hidden_layers"}

KNOWN_TASKS = frozenset(
    {*_OTHER_NAMES, *_ALIASES, *_BY_HEAD.values()}
    | {"document-question-answering", "image-feature-extraction", "image-text-to-text"}
)


def task_of(folder: Path, model_config: Mapping[str, Any]) -> str:
    """The hub's pipeline tag for the model. `handler.task` overrides what its files say."""
    if named := named_task(model_config):
        return canonical_task(named)
    config = read_json(weights_folder(folder) / "config.json")
    # sentence-transformers drops the head that `architectures` may still name.
    if (folder / STAGES_FILE).is_file():
        kind = read_json(folder / SENTENCE_MODEL_FILE).get("model_type")
        return "text-ranking" if kind == "CrossEncoder" else "feature-extraction"

    if "architecture" in config and "pretrained_cfg" in config:  # timm's own format
        return "image-classification" if config.get("num_classes") else "image-feature-extraction"

    architectures = config.get("architectures")
    if not (architectures and isinstance(architectures, list)):
        raise HandlerError(
            f'config.json has no "architectures", so the model\'s task is unknown. {_GIVE_TASK}'
        )
    for name in architectures:
        if task := _task_of_class(str(name), config):
            return task
    raise HandlerError(
        f"The model is a {architectures[0]!s:.100}, which does not say what its task is. "
        + _GIVE_TASK
    )


def named_task(model_config: Mapping[str, Any]) -> str | None:
    """`handler.task` as the user chose it, so that summarization differs from translation."""
    section = model_config.get("handler")
    task = section.get("task") if isinstance(section, Mapping) else None
    if not isinstance(task, str | None):
        raise HandlerError(
            f"In model-config.yaml, handler.task is {task!r:.60}, but must be the name of a task, "
            "such as text-classification."
        )
    return "-".join((task or "").lower().replace("_", " ").split()) or None


def canonical_task(name: str) -> str:
    """The pipeline tag for a name that `named_task` gave."""
    return TEXT_TO_TEXT if name.startswith("translation-") else _ALIASES.get(name, name)


def _task_of_class(name: str, config: Mapping[str, Any]) -> str | None:
    task = next((task for ending, task in _BY_HEAD.items() if name.endswith(ending)), None)
    is_audio = not _AUDIO_KEYS.isdisjoint(config)
    if task == "text-classification":
        return "audio-classification" if is_audio else _task_of_labels(config)
    if name.startswith(("XLMWithLMHead", "FlaubertWithLMHead")) and not config.get("causal"):
        return "fill-mask"
    if task in (None, TEXT_GENERATION) and name.endswith(_SEQUENCE_TO_SEQUENCE):
        if "vision_config" in config:
            return "image-text-to-text"
        return "automatic-speech-recognition" if is_audio else TEXT_TO_TEXT
    if task or is_audio or not name.endswith("Model"):
        return task
    return "image-feature-extraction" if "num_channels" in config else "feature-extraction"


def _task_of_labels(config: Mapping[str, Any]) -> str:
    names = config.get("id2label")
    labels = [str(label).lower() for label in names.values()] if isinstance(names, dict) else []
    if len(labels) in (2, 3) and any(label.startswith("entail") for label in labels):
        return "zero-shot-classification"
    # A cross-encoder's one score has no name. Many of them carry no other mark.
    if labels == ["label_0"] and config.get("problem_type") != "regression":
        return "text-ranking"
    is_marked = (
        "sbert_ce_default_activation_function" in config or "sentence_transformers" in config
    )
    return "text-ranking" if is_marked and len(labels) == 1 else "text-classification"
