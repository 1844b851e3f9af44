"""Loads a transformers pipeline, offline, with the same checks as any other model."""

from typing import Any

import transformers

from mserve_handlers.huggingface.checkpoint import Checkpoint, loading
from mserve_handlers.huggingface.settings import Settings


def load_pipeline(checkpoint: Checkpoint, settings: Settings) -> Any:
    # Speech models mask time steps only in training, and many are saved without that vector.
    for key in ("mask_time_prob", "mask_feature_prob"):
        if hasattr(checkpoint.config, key):
            setattr(checkpoint.config, key, 0.0)
    transformers.logging.disable_progress_bar()  # type: ignore[no-untyped-call]
    with loading(f"{settings.task} pipeline"):
        pipeline = transformers.pipeline(  # type: ignore[call-overload]
            settings.task,
            model=str(checkpoint.folder),
            config=checkpoint.config,
            device=checkpoint.device,
            dtype=settings.dtype,
            trust_remote_code=settings.trust_remote_code,
        )
    # The pipeline fills missing weights with random ones, and this refuses them.
    checkpoint.load_model(type(pipeline.model), settings.dtype)
    return pipeline
