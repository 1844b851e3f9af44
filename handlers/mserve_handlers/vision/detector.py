"""The `object_detector` handler."""

from typing import Any

import torch

from mserve_handlers.labels import label_of
from mserve_handlers.profiling import timed
from mserve_handlers.vision import pipelines
from mserve_handlers.vision.handler import VisionHandler, image_tensor


class ObjectDetector(VisionHandler):
    """Answers with `{label: [x1, y1, x2, y2], "score": s}` for each box that meets `threshold`."""

    image_processing = pipelines.FULL_SIZE
    threshold = 0.5

    @timed
    def preprocess(self, data: Any) -> Any:
        """One tensor, or a list of them when the images differ in size."""
        images = [image_tensor(self, row).to(self.device) for row in data]
        return torch.stack(images) if len({image.shape for image in images}) == 1 else images

    def inference(self, data: Any, *args: Any, **kwargs: Any) -> Any:
        if isinstance(data, list):
            # Padding them to one size would make an answer depend on the rest of its batch.
            return [self.__detect(image[None], *args, **kwargs)[0] for image in data]
        return self.__detect(data, *args, **kwargs)

    @timed
    def postprocess(self, data: Any) -> Any:
        results = []
        for found in data:
            kept = found["scores"] >= self.threshold
            columns = (found[key][kept].tolist() for key in ("labels", "boxes", "scores"))
            results.append(
                [
                    {label_of(index, self.mapping): box, "score": score}
                    for index, box, score in zip(*columns, strict=True)
                ]
            )
        return results

    def __detect(self, images: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
        if not _takes_a_list(self.model):
            return super().inference(images, *args, **kwargs)
        with torch.inference_mode():
            output = self.model(list(images.to(self.device)), *args, **kwargs)
        # In TorchScript, torchvision's detectors return their losses and then their detections.
        return output[1] if isinstance(output, tuple) else output


def _takes_a_list(model: Any) -> bool:
    """Python iterates over a stacked tensor just as well, but TorchScript checks the type."""
    if not isinstance(model, torch.jit.ScriptModule):
        return False
    forward: Any = model.forward
    return str(forward.schema.arguments[1].type) == "List[Tensor]"
