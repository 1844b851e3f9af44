"""Images on their way into a model."""

from typing import Any

import torch
from PIL import Image, ImageOps
from transformers import AutoImageProcessor

from mserve_handlers.huggingface.bodies import BadInput
from mserve_handlers.huggingface.checkpoint import Checkpoint, loading
from mserve_handlers.huggingface.media.uploads import file_bytes
from mserve_handlers.huggingface.settings import Settings
from mserve_handlers.vision.images import decode_image, to_rgb

# Most processors scale the short side up first, so a sliver of a few kB would take gigabytes.
_MAX_ASPECT_RATIO = 100


def read_image(value: Any) -> Image.Image:
    """Upright and in RGB, as transformers' pipelines load it."""
    image = decode_image(file_bytes(value))
    if max(image.size) > _MAX_ASPECT_RATIO * min(image.size):
        raise BadInput(
            f"The image is {image.width} by {image.height} pixels, but one side may be at most "
            f"{_MAX_ASPECT_RATIO} times the other. Crop it."
        )
    return to_rgb(ImageOps.exif_transpose(image))


class PixelReader:
    """Turns an image into what this checkpoint's model takes."""

    def __init__(self, checkpoint: Checkpoint, settings: Settings) -> None:
        with loading("image processor"):
            self._processor = AutoImageProcessor.from_pretrained(
                checkpoint.folder,
                local_files_only=True,
                trust_remote_code=settings.trust_remote_code,
            )

    def read(self, value: Any) -> dict[str, torch.Tensor]:
        return self.convert(read_image(value))

    def convert(self, image: Image.Image) -> dict[str, torch.Tensor]:
        return dict(self._processor(images=image, return_tensors="pt"))

    def blank(self) -> dict[str, torch.Tensor]:
        return self.convert(Image.new("RGB", (224, 224)))
