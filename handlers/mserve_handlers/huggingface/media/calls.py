"""How each of transformers' pipelines is called with a request's inputs."""

import reprlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from mserve_handlers.huggingface.bodies import BadInput
from mserve_handlers.huggingface.media import replies
from mserve_handlers.huggingface.media.parameters import GENERATION

# Tokenising takes memory in proportion to the text, so a huge one is refused unread.
_MAX_CHARACTERS = 100_000


@dataclass(frozen=True)
class Call:
    # Takes the pipeline, the request's inputs and its checked parameters as keywords.
    run: Callable[..., Any]
    parameters: tuple[str, ...] = ()
    required: tuple[str, ...] = ()
    reply: Callable[[Any], Any] = replies.with_encoded_images
    # What decodes its files. A task with none takes text.
    extras: tuple[str, ...] = ("vision",)


def _read_image(value: Any) -> Any:
    # Imported late, so that each task needs only its own extra.
    from mserve_handlers.huggingface.media.images import read_image

    return read_image(value)


def _image(pipeline: Any, inputs: Any, **parameters: Any) -> Any:
    return pipeline(_read_image(inputs), **parameters)


def _two_images(pipeline: Any, inputs: Any, **parameters: Any) -> Any:
    if not (isinstance(inputs, list) and len(inputs) == 2):
        raise BadInput('"inputs" must be a list of two images, in base64.')
    return pipeline([_read_image(item) for item in inputs], **parameters)


def _document(pipeline: Any, inputs: Any, **parameters: Any) -> Any:
    image, question = _fields(inputs, "image", "question")
    return pipeline(_read_image(image), _checked_text(pipeline, question), **parameters)


def _image_and_text(
    pipeline: Any, inputs: Any, text: str = "", return_full_text: bool = False, **generation: Any
) -> Any:
    if isinstance(inputs, dict):
        inputs, text = _fields(inputs, "image", "text")
    image = _read_image(inputs)
    text = text and _checked_text(pipeline, text)
    options = {"return_full_text": return_full_text, "generate_kwargs": generation}
    if getattr(pipeline.processor, "chat_template", None):
        content = [{"type": "image", "image": image}, {"type": "text", "text": text}]
        outputs = pipeline(text=[{"role": "user", "content": content}], **options)
    else:
        outputs = pipeline(images=image, text=text, **options)
    return [{"generated_text": output["generated_text"]} for output in outputs]


def _audio(pipeline: Any, inputs: Any, **parameters: Any) -> Any:
    from mserve_handlers.huggingface.media.recordings import read_audio

    return pipeline(read_audio(inputs, pipeline.feature_extractor.sampling_rate), **parameters)


def _video(pipeline: Any, inputs: Any, **parameters: Any) -> Any:
    from mserve_handlers.huggingface.media.recordings import read_frames

    return pipeline(read_frames(inputs, pipeline.model.config.num_frames), **parameters)


def _table(pipeline: Any, inputs: Any, **parameters: Any) -> Any:
    table, query = _fields(inputs, "table", "query")
    if not isinstance(table, dict):
        raise BadInput('The table must be an object of columns, such as {"city": ["Oslo"]}.')
    return pipeline(table=table, query=_checked_text(pipeline, query), **parameters)


def _speak(pipeline: Any, inputs: Any, **generation: Any) -> Any:
    return pipeline(_checked_text(pipeline, inputs), generate_kwargs=generation)


def _plain(pipeline: Any, inputs: Any) -> Any:
    return pipeline(inputs if isinstance(inputs, dict) else _checked_text(pipeline, inputs))


def _fields(inputs: Any, *names: str) -> list[Any]:
    if not (isinstance(inputs, dict) and inputs.keys() == set(names)):
        raise BadInput(f'"inputs" must be a JSON object with the keys {" and ".join(names)}.')
    return [inputs[name] for name in names]


def _checked_text(pipeline: Any, text: Any) -> str:
    if not (isinstance(text, str) and text.strip()):
        raise BadInput(f"The text is {reprlib.repr(text):.60}, but must be a string of words.")
    if len(text) > _MAX_CHARACTERS:
        raise BadInput(f"The text has {len(text)} characters. Send at most {_MAX_CHARACTERS}.")
    if tokenizer := pipeline.tokenizer:
        count, limit = len(tokenizer.encode(text, verbose=False)), tokenizer.model_max_length
        if count > limit:
            raise BadInput(f"The text has {count} tokens, but the model takes {limit}. Shorten it.")
    return text


_SCORES = ("top_k", "function_to_apply")
_LABELS = ("candidate_labels",)
_DESCRIBE = Call(_image_and_text, ("text", "return_full_text", *GENERATION))
_MASKS = ("subtask", "threshold", "mask_threshold", "overlap_mask_area_threshold")
_ANSWERS = ("top_k", "doc_stride", "handle_impossible_answer", "word_boxes")
_LENGTHS = ("max_answer_len", "max_question_len", "max_seq_len")

# For an unlisted task whose pipeline has only a tokenizer, and so opens nothing.
TEXT_ONLY = Call(_plain, extras=())
CALLS = {
    "any-to-any": _DESCRIBE,
    "audio-classification": Call(_audio, _SCORES, extras=("audio",)),
    "depth-estimation": Call(_image, reply=replies.depth),
    "document-question-answering": Call(_document, (*_ANSWERS, *_LENGTHS)),
    "image-feature-extraction": Call(_image, ("pool",)),
    "image-segmentation": Call(_image, _MASKS),
    "image-text-to-text": _DESCRIBE,
    "image-to-text": _DESCRIBE,
    "keypoint-matching": Call(_two_images, ("threshold",)),
    "mask-generation": Call(
        _image, ("pred_iou_thresh", "stability_score_thresh"), reply=replies.masks
    ),
    "object-detection": Call(_image, ("threshold",)),
    "table-question-answering": Call(_table, ("sequential",), extras=()),
    "text-to-audio": Call(_speak, GENERATION, reply=replies.wav, extras=()),
    "video-classification": Call(_video, _SCORES, extras=("audio", "vision")),
    "zero-shot-audio-classification": Call(
        _audio, (*_LABELS, "hypothesis_template"), _LABELS, extras=("audio",)
    ),
    "zero-shot-image-classification": Call(_image, (*_LABELS, "hypothesis_template"), _LABELS),
    "zero-shot-object-detection": Call(_image, (*_LABELS, "threshold", "top_k"), _LABELS),
}
