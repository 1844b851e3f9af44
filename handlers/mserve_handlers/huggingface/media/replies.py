"""Turns a pipeline's images and sounds into what the Inference API sends."""

import base64
import io
import wave
from typing import Any

import numpy as np
from PIL import Image


def with_encoded_images(value: Any) -> Any:
    """The same lists and dictionaries, with each image as a PNG in base64."""
    match value:
        case Image.Image():
            return _base64(value, "PNG")
        case dict():
            return {key: with_encoded_images(item) for key, item in value.items()}
        case list():
            return [with_encoded_images(item) for item in value]
    return value


def depth(output: dict[str, Any]) -> dict[str, str]:
    # As JSON numbers, the depths of one photograph would pass the limit on a reply's size.
    exact = Image.fromarray(output["predicted_depth"].float().numpy())
    return {"depth": _base64(output["depth"], "PNG"), "predicted_depth": _base64(exact, "TIFF")}


def masks(output: dict[str, Any]) -> dict[str, Any]:
    images = [Image.fromarray(np.asarray(mask, bool)) for mask in output["masks"]]
    return {"masks": with_encoded_images(images), "scores": output["scores"]}


def wav(output: dict[str, Any]) -> bytes:
    channels = np.atleast_2d(output["audio"])
    file = io.BytesIO()
    with wave.open(file, "wb") as writer:
        writer.setnchannels(len(channels))
        writer.setsampwidth(2)
        writer.setframerate(output["sampling_rate"])
        writer.writeframes((channels.T.clip(-1, 1) * 32767).round().astype("<i2").tobytes())
    return file.getvalue()


def _base64(image: Image.Image, file_format: str) -> str:
    file = io.BytesIO()
    image.save(file, file_format)
    return base64.b64encode(file.getvalue()).decode()
