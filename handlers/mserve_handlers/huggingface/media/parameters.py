"""The parameters that a request may pass to a pipeline.

They are listed because a pipeline's keywords can also replace its input or load code.
"""

import reprlib
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

from mserve_handlers.huggingface.bodies import BadInput
from mserve_handlers.huggingface.settings import Count, ScoreFunction

_Share = Annotated[float, Meta(ge=0, le=1)]
_Phrase = Annotated[str, Meta(min_length=1, max_length=1000)]

_TYPES: dict[str, Any] = {
    **dict.fromkeys(("top_k", "doc_stride", "max_answer_len"), Count),
    **dict.fromkeys(("max_question_len", "max_seq_len"), Count),
    **dict.fromkeys(("threshold", "mask_threshold", "overlap_mask_area_threshold"), _Share),
    **dict.fromkeys(("pred_iou_thresh", "stability_score_thresh", "top_p"), _Share),
    **dict.fromkeys(("do_sample", "handle_impossible_answer", "pool"), bool),
    **dict.fromkeys(("return_full_text", "sequential"), bool),
    "candidate_labels": Annotated[list[_Phrase], Meta(min_length=1, max_length=1024)],
    "function_to_apply": ScoreFunction,
    # It goes to str.format, where anything but a bare {} can read attributes or fill memory.
    "hypothesis_template": Annotated[str, Meta(max_length=1000, pattern=r"^[^{}]*\{\}[^{}]*$")],
    "language": _Phrase,
    "max_new_tokens": Annotated[int, Meta(ge=1, le=4096)],
    "num_beams": Annotated[int, Meta(ge=1, le=16)],
    "return_timestamps": bool | Literal["word", "char"],
    "subtask": Literal["instance", "panoptic", "semantic"],
    "task": Literal["transcribe", "translate"],
    "temperature": Annotated[float, Meta(ge=0)],
    "text": str,
    "word_boxes": list[tuple[str, tuple[int, int, int, int]]],
}
GENERATION = ("max_new_tokens", "num_beams", "do_sample", "temperature", "top_p")
# The Inference API nests the parameters of generation under either name.
_GROUPS = ("generation_parameters", "generate_kwargs")


def checked(parameters: Mapping[str, Any], allowed: Sequence[str]) -> dict[str, Any]:
    """The parameters that are not null, out of their groups."""
    flat = dict(parameters)
    for group in _GROUPS:
        if isinstance(flat.get(group), dict):
            flat |= flat.pop(group)
    return {key: _check(key, value, allowed) for key, value in flat.items() if value is not None}


def _check(key: str, value: Any, allowed: Sequence[str]) -> Any:
    if key not in allowed:
        advice = f"Use {', '.join(allowed)}." if allowed else "This task takes none."
        raise BadInput(f"Unknown parameter {key!r:.60}. {advice}")
    try:
        return msgspec.convert(value, _TYPES[key])
    except msgspec.ValidationError as error:
        shown = reprlib.repr(value)
        raise BadInput(f"The parameter {key} is {shown:.100}. {error!s:.200}.") from error
