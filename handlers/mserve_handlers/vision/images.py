"""Decoding the images that clients send."""

import base64
import io
from typing import Any

import torch
from PIL import Image, UnidentifiedImageError

from mserve_handlers.errors import PredictionException


def decode_image(encoded: bytes | bytearray | str) -> Image.Image:
    """An image file, or the same in base64, which may be a browser's `data:` URL."""
    try:
        if isinstance(encoded, str):
            encoded = base64.b64decode(encoded.rpartition("base64,")[2])
        image = Image.open(io.BytesIO(encoded))
        # Pillow is lazy: without this, a cut-off file would fail later, as the handler's fault.
        image.load()
    except Image.DecompressionBombError as error:
        raise PredictionException(
            f"{error} Send a smaller image, or set limit_max_image_pixels=false.", 400
        ) from error
    except (OSError, ValueError, SyntaxError) as error:
        is_unknown = isinstance(error, UnidentifiedImageError)
        reason = "its format is unknown" if is_unknown else error
        raise PredictionException(
            f"Cannot decode the image: {reason}. Send a whole JPEG, PNG or similar file, "
            "or its base64 as text/plain.",
            400,
        ) from error
    return image


def needs_rgb(pipeline: Any, model: Any) -> bool:
    """Whether the pipeline normalises three channels, or the first convolution takes three.

    Other models, such as a digit classifier with one channel, must get the image as it was sent.
    """
    for step in getattr(pipeline, "transforms", ()):
        mean = getattr(step, "mean", None)
        if isinstance(mean, list | tuple) and len(mean) == 3:
            return True
    parameters = model.parameters() if isinstance(model, torch.nn.Module) else ()
    return next((weight.shape[1] == 3 for weight in parameters if weight.ndim == 4), False)


def to_rgb(image: Image.Image) -> Image.Image:
    if image.mode == "I;16":
        # Converting would clip 16-bit grey to white instead of scaling it.
        image = image.point(lambda value: value / 257)
    return image.convert("RGB")
