"""The PyTorch backend, for TorchScript files."""

import re
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch

from mserve_handlers.context import Context
from mserve_handlers.devices import claim_device
from mserve_handlers.errors import HandlerError
from mserve_handlers.triton.arrays import Array
from mserve_handlers.triton.config import Manifest, specs
from mserve_handlers.triton.joined import JoiningAdapter


class TorchScriptModel(JoiningAdapter):
    def initialize(self, context: Context) -> None:
        super().initialize(context)
        self._script = Script(self.manifest, self.gpu_id)

    def run(self, inputs: dict[str, Array], outputs: list[str]) -> dict[str, Array]:
        return self._script.run(inputs, outputs)


class Script:
    """A tensor finds its place by the name that `forward` has for it, by `NAME__2`, or in order."""

    def __init__(self, manifest: Manifest, gpu_id: int | None) -> None:
        self._device = claim_device(gpu_id)
        self._module = torch.jit.load(manifest.file, map_location=self._device).eval()  # type: ignore[no-untyped-call]
        self._output_at = _positions(specs(manifest.config, "output"))
        inputs, arguments = (
            specs(manifest.config, "input"),
            self._module.forward.schema.arguments[1:],
        )
        names = [argument.name for argument in arguments]
        self._takes_a_dict = len(arguments) == 1 and arguments[0].type.kind() == "DictType"
        if self._takes_a_dict or inputs.keys() <= set(names):
            self._argument_of = {name: name for name in inputs}
        else:
            positions = _positions(inputs).items()
            self._argument_of = {name: names[at] for name, at in positions if at < len(names)}
        given = set(self._argument_of.values())
        needed = {argument.name for argument in arguments if not argument.has_default_value()}
        if len(given) < len(inputs) or not (self._takes_a_dict or needed <= given):
            raise HandlerError(
                f"config.pbtxt has the inputs {', '.join(inputs)}, but the model has "
                f"forward({', '.join(names)}). Name the inputs as its arguments are named."
            )

    def run(self, inputs: dict[str, Array], outputs: list[str]) -> dict[str, Array]:
        values = {self._argument_of[name]: self._value(array) for name, array in inputs.items()}
        with torch.inference_mode():
            result = self._module(values) if self._takes_a_dict else self._module(**values)
        if isinstance(result, dict):
            named = result
        else:
            is_texts = isinstance(result, list) and all(isinstance(each, str) for each in result)
            several = result if isinstance(result, tuple | list) and not is_texts else [result]
            named = {name: several[at] for name, at in self._output_at.items() if at < len(several)}
        if absent := [name for name in outputs if name not in named]:
            raise HandlerError(
                f"config.pbtxt has the output {absent[0]!r}, but forward() gave only "
                f"{', '.join(named) or 'others'}."
            )
        return {name: _array(named[name]) for name in outputs}

    def _value(self, array: Array) -> Any:
        if array.dtype == object:
            return [element.decode() for element in array.ravel().tolist()]
        return torch.from_numpy(array).to(self._device)


def _positions(names: Iterable[str]) -> dict[str, int]:
    indexes = {name: re.search(r"__(\d+)$", name) for name in names}
    if all(indexes.values()):
        return {name: int(index[1]) for name, index in indexes.items() if index}
    return {name: position for position, name in enumerate(indexes)}


def _array(value: Any) -> Array:
    return value.numpy(force=True) if isinstance(value, torch.Tensor) else np.array(value)
