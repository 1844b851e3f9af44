"""Loads a transformers pipeline, offline, with the same checks as any other model."""

from typing import Any

import transformers

from mserve_handlers.huggingface.checkpoint import Checkpoint, loading
from mserve_handlers.huggingface.settings import Settings

_CAPTIONING = ("image-to-text", "image-text-to-text")


def load_pipeline(checkpoint: Checkpoint, settings: Settings) -> Any:
    if checkpoint.config.model_type == "vision-encoder-decoder" and settings.task in _CAPTIONING:
        # Imported late, since speech needs no vision extra.
        from mserve_handlers.huggingface.media.captions import CaptionPipeline

        return CaptionPipeline(checkpoint, settings)
    transformers.logging.disable_progress_bar()  # type: ignore[no-untyped-call]
    with loading(f"{settings.task} pipeline"):
        pipeline = transformers.pipeline(  # type: ignore[call-overload]
            settings.task,
            model=str(checkpoint.folder),
            device=checkpoint.device,
            dtype=settings.dtype,
            trust_remote_code=settings.trust_remote_code,
        )
    # The pipeline fills missing weights with random ones, and loading again refuses them.
    # Speech models are often saved without the vector that masks time steps in training.
    unused = ("masked_spec_embed", f"{pipeline.model.base_model_prefix}.masked_spec_embed")
    checkpoint.load_model(type(pipeline.model), settings.dtype, unused)
    return pipeline
