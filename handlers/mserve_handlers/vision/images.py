"""Decoding the images that clients send."""

import base64
import io
from typing import cast

from PIL import Image, UnidentifiedImageError

from mserve_handlers.errors import PredictionException

_MAX_ASPECT_RATIO = 100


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
    except (OSError, RuntimeError, SyntaxError, ValueError) as error:
        is_unknown = isinstance(error, UnidentifiedImageError)
        reason = "its format is unknown" if is_unknown else error
        raise PredictionException(
            f"Cannot decode the image: {reason}. Send a whole JPEG, PNG or similar file, "
            "or its base64 as text/plain.",
            400,
        ) from error
    return image


def refuse_sliver(image: Image.Image) -> None:
    """Scaling up the short side of one would turn a file of 100 bytes into gigabytes."""
    if max(image.size) > _MAX_ASPECT_RATIO * min(image.size):
        raise PredictionException(
            f"The image is {image.width} by {image.height} pixels, but one side may be at most "
            f"{_MAX_ASPECT_RATIO} times the other. Crop it.",
            400,
        )


def to_rgb(image: Image.Image) -> Image.Image:
    # Converting would clip deep grey to black or white instead of scaling it.
    if image.mode.startswith(("I", "F")):
        deep = image.convert("I")
        darkest, lightest = cast(tuple[int, int], deep.getextrema())
        if image.mode == "F" or darkest < 0 or lightest > 65_535:
            raise PredictionException(
                "The image's pixels are floats, or integers outside 0 to 65535, so nothing says "
                "which of them is white. Save it with 8 or 16 unsigned bits.",
                400,
            )
        image = deep.point(lambda value: value / 257)
    return image.convert("RGB")
