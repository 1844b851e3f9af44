"""Giving a handler's pipeline an image in a form that its model can take."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import torch
from PIL import Image

from mserve_handlers.vision.images import refuse_sliver, to_rgb

Pipeline = Callable[[Image.Image], torch.Tensor]

# Their pixels are not brightnesses, so a pipeline would accept them and give nonsense.
_CODED_MODES = ("P", "PA", "YCbCr", "LAB", "HSV")


def to_tensor(image: Image.Image, pipeline: Pipeline, model: Any) -> torch.Tensor:
    """The image is tried as sent first, as many pipelines expect grey or 16 bits and adapt it."""
    steps = getattr(pipeline, "transforms", [pipeline])
    if any(map(_scales_short_side, steps)):
        refuse_sliver(image)
    if image.mode in _CODED_MODES:
        image = _to_8_bits(image)
    elif (image.format, image.mode) == ("PPM", "I"):
        # Pillow widens this format's 16 bits to 32, which a pipeline would scale down to black.
        image = image.convert("I;16")
    if image.mode != "RGB":
        channels = _likely_channels(steps, model)
        for form in _forms(image):
            with suppress(RuntimeError, TypeError, ValueError):
                if _fits(tensor := pipeline(form), channels):
                    return tensor
    return pipeline(image)


def _forms(image: Image.Image) -> Iterator[Image.Image]:
    yield image
    if image.mode.startswith("I"):
        yield _to_8_bits(image)
    yield to_rgb(image)


def _to_8_bits(image: Image.Image) -> Image.Image:
    """Grey if that loses nothing, or else RGB."""
    rgb = to_rgb(image)
    grey = rgb.convert("L")
    return grey if grey.convert("RGB").tobytes() == rgb.tobytes() else rgb


def _fits(tensor: torch.Tensor, channels: set[int]) -> bool:
    # ToTensor leaves deep pixels as unscaled integers, which a float in the batch would promote.
    is_scaled = tensor.is_floating_point() or tensor.dtype == torch.uint8
    return is_scaled and (not channels or tensor.ndim < 3 or tensor.shape[-3] in channels)


def _likely_channels(steps: Any, model: Any) -> set[int]:
    """How many the pipeline normalises, and how many the first convolution takes."""
    means = (getattr(step, "mean", None) for step in steps)
    channels = {len(mean) for mean in means if isinstance(mean, list | tuple)}
    for weight in model.parameters() if isinstance(model, torch.nn.Module) else ():
        if weight.ndim == 4:
            return channels | {weight.shape[1]}
    return channels


def _scales_short_side(step: Any) -> bool:
    """As `Resize(256)` does, and the presets of torchvision's weights."""
    size = getattr(step, "resize_size", getattr(step, "size", None))
    return isinstance(size, int) or (isinstance(size, list | tuple) and len(size) == 1)
