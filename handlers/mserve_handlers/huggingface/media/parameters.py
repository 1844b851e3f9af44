"""The parameters that a request may pass to a pipeline.

They are listed because a pipeline's keywords can also replace its input or load code.
"""

from typing import Annotated, Any, Literal

from msgspec import Meta

from mserve_handlers.huggingface.settings import Count, ScoreFunction

_Share = Annotated[float, Meta(ge=0, le=1)]
_Phrase = Annotated[str, Meta(min_length=1, max_length=1000)]

TYPES: dict[str, Any] = {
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
    "temperature": Annotated[float, Meta(ge=0, le=100)],
    "text": str,
    "word_boxes": list[tuple[str, tuple[int, int, int, int]]],
}
GENERATION = ("max_new_tokens", "num_beams", "do_sample", "temperature", "top_p")
