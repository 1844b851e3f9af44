"""Calls a handler as a worker does, for the tests of media, explanations and examples."""

import base64
import io
import json
from pathlib import Path

import numpy as np
import torch
from huggingface_hub import snapshot_download
from PIL import Image
from transformers import AutoConfig

from mserve_handlers.context import Context, RequestProcessor
from mserve_handlers.errors import PredictionException
from mserve_handlers.huggingface.handler import HuggingFaceHandler
from mserve_handlers.steps import Steps

SENTIMENT = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"


class Served:
    def __init__(self, folder, handler=HuggingFaceHandler, manifest=None, pt2=None, **settings):
        self.folder = folder
        config = {"handler": settings, "pt2": pt2}
        self.context = Context("model", str(folder), manifest, 32, None, model_yaml_config=config)
        self.handler = handler()
        self.handler.initialize(self.context)

    def start(self, *bodies, **headers):
        """Each body is bytes, text, or JSON values. A result may be Steps that have not run."""
        self.context.request_processor = [RequestProcessor(headers) for _ in bodies]
        return self.handler.handle([{"body": as_body(body)} for body in bodies], self.context)

    def batch(self, *bodies, **headers):
        return [finish(result) for result in self.start(*bodies, **headers)]

    def ask(self, inputs, **parameters):
        return self.batch({"inputs": inputs, "parameters": parameters})[0]

    def explain(self, inputs, **parameters):
        return self.batch({"inputs": inputs, "parameters": parameters}, explain="True")[0]


def as_body(body):
    text = json.dumps(body) if isinstance(body, dict) else body
    return bytearray(text.encode() if isinstance(text, str) else text)


def finish(result):
    try:
        while isinstance(result, Steps):
            next(result.work)
    except StopIteration as end:
        return end.value
    except PredictionException as refusal:
        return refusal
    return result


def refusal(result, status=400):
    assert isinstance(result, PredictionException), result
    assert result.error_code == status
    return result.message


def download(name, weights=True):
    files = ["*.json", "*.txt", *(["model.safetensors"] if weights else [])]
    return Path(snapshot_download(name, allow_patterns=files, ignore_patterns=["*/*"]))


def save_tiny(folder, auto_class, model_type, processor, **config):
    """A small model with random weights, large enough for a wrong answer to show."""
    torch.manual_seed(0)
    auto_class.from_config(AutoConfig.for_model(model_type, **config)).save_pretrained(folder)
    processor.save_pretrained(folder)
    return folder


def transformer_sizes(**changes):
    sizes = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
    return sizes | {"intermediate_size": 64, "initializer_range": 0.2, "num_labels": 3} | changes


def picture(seed=0, size=(48, 40), mode="RGB", file_format="PNG", **options):
    pixels = np.random.default_rng(seed).integers(0, 256, (size[1], size[0], 3), np.uint8)
    file = io.BytesIO()
    Image.fromarray(pixels).convert(mode).save(file, file_format, **options)
    return file.getvalue()


def b64(data):
    return base64.b64encode(data).decode()
