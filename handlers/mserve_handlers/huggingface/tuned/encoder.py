"""Puts an encoder on the tuned path, or leaves it exactly as it was."""

import logging
from collections.abc import Callable
from contextlib import ExitStack
from typing import cast

from torch import Tensor, nn
from transformers import PreTrainedModel
from transformers.activations import GELUActivation

from mserve_handlers.huggingface.tuned.kernels import Kernel, choose_kernel
from mserve_handlers.huggingface.tuned.layouts import LAYOUTS, Layout
from mserve_handlers.huggingface.tuned.memory import discard
from mserve_handlers.huggingface.tuned.onednn import PrepackedLinear
from mserve_handlers.huggingface.tuned.packing import pack

logger = logging.getLogger(__name__)


class NotTuned(Exception):
    """The model is unchanged. The message says why."""


def tune(model: PreTrainedModel, still_agrees: Callable[[], bool]) -> str:
    """Change `model` in place, for inference only, and say how.

    The change is kept only if `still_agrees()` holds afterwards. The weights that it replaces are
    then discarded, so nothing else may be using them.
    """
    layout = _layout_of(model)
    with ExitStack() as undo:
        try:
            layers = cast(nn.ModuleList, model.base_model.get_submodule(layout.layers))
            kernel, replaced = _prepack(layers, layout, undo)
            pack(model, layers, layout, undo)
            agrees = still_agrees()
        except Exception as error:  # This leans on the insides of torch and transformers.
            logger.warning("The tuned path failed, so the plain model is used.", exc_info=True)
            raise NotTuned(f"the tuned path raised {type(error).__name__}: {error}") from error
        if not agrees:
            logger.warning("The tuned path changed the answers, so the plain model is used.")
            raise NotTuned("the tuned path's answers differed from the plain model's")
        undo.pop_all()
    for weight in replaced:
        discard(weight)
    return f"no padding, last layer for the first token only, {kernel}"


def _layout_of(model: PreTrainedModel) -> Layout:
    config = model.config
    if model.device.type != "cpu":
        raise NotTuned("the tuned path runs only on a CPU")
    if not type(model).__module__.startswith("transformers."):
        raise NotTuned("the model brings its own code")
    if config.model_type not in LAYOUTS:
        raise NotTuned(f"there is no tuned path for the {config.model_type} architecture")
    if getattr(config, "is_decoder", False) or config.chunk_size_feed_forward:
        raise NotTuned("config.json sets is_decoder or chunk_size_feed_forward")
    return LAYOUTS[config.model_type]


def _prepack(layers: nn.ModuleList, layout: Layout, undo: ExitStack) -> tuple[Kernel, list[Tensor]]:
    """Switch to the fastest kernel. Also returns the weights that are no longer in use."""
    activation = layers[0].get_submodule(layout.activation)
    widening = cast(nn.Linear, layers[0].get_submodule(layout.widening))
    kernel = choose_kernel(widening, activation, can_fuse=isinstance(activation, GELUActivation))
    replaced: list[Tensor] = []
    if kernel is Kernel.PLAIN:
        return kernel, replaced

    for layer in layers:
        for name, module in list(layer.named_modules()):
            if isinstance(module, nn.Linear):
                then_gelu = kernel is Kernel.FUSED and name == layout.widening
                _swap(layer, name, PrepackedLinear(module, then_gelu), undo)
                replaced.append(module.weight)
        if kernel is Kernel.FUSED:
            _swap(layer, layout.activation, nn.Identity(), undo)
    return kernel, replaced


def _swap(layer: nn.Module, name: str, module: nn.Module, undo: ExitStack) -> None:
    undo.callback(layer.set_submodule, name, layer.get_submodule(name))
    layer.set_submodule(name, module)
