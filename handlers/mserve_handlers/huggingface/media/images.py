"""Images on their way into a model."""

from contextlib import suppress
from typing import Any

import torch
from PIL import Image, ImageOps
from transformers import AutoImageProcessor

from mserve_handlers.huggingface.checkpoint import Checkpoint, loading
from mserve_handlers.huggingface.media.uploads import file_bytes
from mserve_handlers.huggingface.settings import Settings
from mserve_handlers.vision.images import decode_image, refuse_sliver, to_rgb


def read_image(value: Any) -> Image.Image:
    """Upright and in RGB, as transformers' pipelines load it."""
    image = decode_image(file_bytes(value))
    refuse_sliver(image)
    # After turning the pixels Pillow rewrites the tags, and a faulty one raises almost anything.
    with suppress(Exception):
        ImageOps.exif_transpose(image, in_place=True)
    return to_rgb(image)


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
