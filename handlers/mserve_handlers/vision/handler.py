"""The base of handlers whose requests are images."""

import functools
from typing import Any

import torch

from mserve_handlers.base import BaseHandler, as_tensor
from mserve_handlers.context import Context
from mserve_handlers.profiling import timed
from mserve_handlers.rows import required_payload
from mserve_handlers.targets import class_target
from mserve_handlers.vision.channels import Pipeline, to_tensor
from mserve_handlers.vision.images import decode_image


class VisionHandler(BaseHandler):
    """A subclass sets `image_processing`, which turns a Pillow image into a tensor."""

    image_processing: Pipeline

    @functools.cached_property
    def ig(self) -> Any:
        # Captum brings matplotlib with it, and predictions need neither.
        from captum.attr import IntegratedGradients

        return IntegratedGradients(self.model)

    def initialize(self, context: Context) -> None:
        super().initialize(context)
        # A constructor's `self.ig = None` must not hide the property.
        vars(self).pop("ig", None)

    @timed
    def preprocess(self, data: Any) -> Any:
        return torch.stack([image_tensor(self, row) for row in data]).to(self.device)

    def get_insights(self, tensor_data: Any, _: Any, target: Any = 0) -> Any:
        forward = self.ig.forward_func
        with torch.no_grad():
            target = class_target(target, forward(tensor_data) if callable(forward) else None)
        return self.ig.attribute(tensor_data, target=target, n_steps=15).tolist()


def image_tensor(handler: VisionHandler, row: Any) -> torch.Tensor:
    value = required_payload(row, "image")
    if not isinstance(value, bytes | bytearray | str):
        return as_tensor(value, torch.float32)
    return to_tensor(decode_image(value), handler.image_processing, handler.model)
