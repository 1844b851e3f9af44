"""The `image_classifier` handler."""

from typing import Any

from mserve_handlers.labels import map_class_to_label
from mserve_handlers.profiling import timed
from mserve_handlers.vision import pipelines
from mserve_handlers.vision.handler import VisionHandler


class ImageClassifier(VisionHandler):
    """Answers with `{label: probability}` for the `topk` likeliest classes, best first."""

    image_processing = pipelines.imagenet()
    topk = 5

    def set_max_result_classes(self, topk: int) -> None:
        self.topk = topk

    def get_max_result_classes(self) -> int:
        return self.topk

    @timed
    def postprocess(self, data: Any) -> Any:
        best = data.softmax(dim=1).topk(min(self.topk, data.shape[1]), dim=1)
        return map_class_to_label(best.values.tolist(), self.mapping, best.indices.tolist())
