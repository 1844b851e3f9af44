"""The `image_segmenter` handler."""

from typing import Any

import torch

from mserve_handlers.profiling import timed
from mserve_handlers.vision import pipelines
from mserve_handlers.vision.handler import VisionHandler


class ImageSegmenter(VisionHandler):
    """Answers with rows of pixels, each `[likeliest class, its probability]`."""

    image_processing = pipelines.imagenet()

    @timed
    def postprocess(self, data: Any) -> Any:
        scores = data if isinstance(data, torch.Tensor) else data["out"]
        probability, index = scores.softmax(dim=1).max(dim=1)
        return torch.stack([index.float(), probability.float()], dim=-1).tolist()
