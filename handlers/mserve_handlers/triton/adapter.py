"""What the backends share: reading requests, and shaping outputs as their callers asked."""

from collections.abc import Mapping, Sequence
from typing import Any

import msgspec

from mserve_handlers.context import Context
from mserve_handlers.errors import PredictionException
from mserve_handlers.triton import messages
from mserve_handlers.triton.arrays import Array, to_array, to_tensor, top_classes
from mserve_handlers.triton.config import Manifest, fitted, specs
from mserve_handlers.triton.messages import InferRequest, InferResponse, Output, Tensor


class Adapter:
    """Its requests have been checked against the config already, all but the data itself."""

    raw_bodies = True

    def initialize(self, context: Context) -> None:
        self.manifest = msgspec.convert(context.manifest, Manifest)
        self.config = self.manifest.config
        self.inputs, self.outputs = specs(self.config, "input"), specs(self.config, "output")
        self.gpu_id: int | None = context.system_properties["gpu_id"]
        self._all_outputs = {
            as_json: [Output(name, as_json) for name in self.outputs] for as_json in (False, True)
        }

    def handle(self, data: list[dict[str, Any]], context: Context) -> Any:
        if "body" not in data[0]:  # The management API asks for a description.
            return [self.config]
        requests = [messages.decode_request(row["body"]) for row in data]
        for request in requests:
            if len(request.outputs) > 1:
                request.outputs = list({each.name: each for each in request.outputs}.values())
            for tensor in request.inputs if request.is_step else ():
                tensor.shape = fitted(tensor.shape, self.inputs[tensor.name].shape)
        return self.answer(requests, context)

    def answer(self, requests: list[InferRequest], context: Context) -> Any:
        """An encoded response or a PredictionException for each, or an awaitable of them."""
        raise NotImplementedError

    def wanted(self, request: InferRequest) -> Sequence[Output]:
        return request.outputs or self._all_outputs[request.as_json]

    def arrays_of(self, request: InferRequest) -> dict[str, Array]:
        arrays = {}
        for tensor in request.inputs:
            spec, array = self.inputs[tensor.name], to_array(tensor)
            if spec.inner_shape != spec.shape:
                array = _reshaped(array, spec.shape, spec.inner_shape)
            arrays[tensor.name] = array
        return arrays

    def encode(
        self,
        request: InferRequest,
        arrays: Mapping[str, Array],
        parameters: dict[str, Any] | None = None,
    ) -> bytes:
        """As in Triton, outputs that were not declared are dropped, and absent ones left out."""
        outputs = [self.shaped(o, arrays[o.name]) for o in self.wanted(request) if o.name in arrays]
        return messages.encode(InferResponse(outputs, parameters))

    def shaped(self, output: Output, array: Array) -> Tensor:
        spec = self.outputs[output.name]
        if spec.inner_shape != spec.shape and array.ndim == len(spec.inner_shape):
            try:
                array = _reshaped(array, spec.inner_shape, spec.shape)
            except ValueError as error:
                raise PredictionException(f"The output {spec} does not fit: {error}.") from error
        if output.classes:
            labels = self.manifest.labels.get(output.name, ())
            is_batched = bool(self.config["max_batch_size"] and array.ndim)
            array = top_classes(array, output.classes, labels, is_batched=is_batched)
        return to_tensor(output.name, array, output.as_json)


def _reshaped(array: Array, before: tuple[int, ...], after: tuple[int, ...]) -> Array:
    free = iter([size for size, limit in zip(array.shape, before, strict=True) if limit == -1])
    return array.reshape([next(free) if size == -1 else size for size in after])


def model_failure(error: Exception, causes: Sequence[str] = ()) -> Exception:
    """What to raise for an error in a model: a 500, as in Triton, that points at the same line."""
    text = f"{type(error).__name__}: {error}"
    if "MemoryError" in type(error).__name__ or "CUDA error" in text:
        return error  # The worker has its own answers to these.
    if unreported := [cause for cause in causes if cause not in text]:
        cause = unreported[0].rstrip(".")
        text = f"{cause}. The calling model went on, and then failed with {text}"
    failure = PredictionException(text)
    failure.__cause__ = error.__cause__
    return failure.with_traceback(error.__traceback__)
