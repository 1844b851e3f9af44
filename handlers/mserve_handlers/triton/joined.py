"""Backends that run a whole batch as one set of tensors, joined along the first dimension."""

from collections.abc import Mapping

import numpy as np

from mserve_handlers.context import Context
from mserve_handlers.errors import PredictionException
from mserve_handlers.triton.adapter import Adapter, model_failure
from mserve_handlers.triton.arrays import Array
from mserve_handlers.triton.messages import InferRequest


class JoiningAdapter(Adapter):
    def run(self, inputs: dict[str, Array], outputs: list[str]) -> Mapping[str, Array]:
        raise NotImplementedError

    def answer(self, requests: list[InferRequest], context: Context) -> list[bytes]:
        """If one request is at fault, the server splits the batch until that one is alone."""
        each = [self.arrays_of(request) for request in requests]
        # A batchSize that was set by hand cannot give a model a batch dimension.
        if len(requests) == 1 or not (self.config["max_batch_size"] and each[0]):
            return [
                self.encode(request, self._run([request], arrays))
                for request, arrays in zip(requests, each, strict=True)
            ]
        joined = {name: np.concatenate([arrays[name] for arrays in each]) for name in each[0]}
        results = self._run(requests, joined)
        ends = np.cumsum([request.inputs[0].shape[0] for request in requests]).tolist()
        for name, array in results.items():
            if array.shape[:1] != (ends[-1],):
                raise PredictionException(
                    f"The output {name!r} is {list(array.shape)} for {ends[-1]} rows, so it cannot "
                    "be shared out. Set max_batch_size to 0."
                )
        return [
            self.encode(request, {name: array[start:end] for name, array in results.items()})
            for request, start, end in zip(requests, [0, *ends], ends, strict=False)
        ]

    def _run(self, requests: list[InferRequest], inputs: dict[str, Array]) -> Mapping[str, Array]:
        wanted = {output.name: None for request in requests for output in self.wanted(request)}
        try:
            return self.run(inputs, list(wanted))
        except PredictionException:
            raise
        except Exception as error:
            raise model_failure(error) from None
