"""Builds the tuned twin of an encoder: transformers' own modules, on the plain model's weights."""

import copy
import logging
from collections.abc import Callable, Mapping
from itertools import chain
from typing import Any, cast

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel
from transformers.activations import GELUActivation

from mserve_handlers.compiling import Compiled
from mserve_handlers.huggingface.agreement import agree
from mserve_handlers.huggingface.tuned import attention
from mserve_handlers.huggingface.tuned.graphs import CudaRecorder, Graphs
from mserve_handlers.huggingface.tuned.kernels import Kernel, choose_kernel
from mserve_handlers.huggingface.tuned.layouts import LAYOUTS, Layout
from mserve_handlers.huggingface.tuned.memory import discard
from mserve_handlers.huggingface.tuned.onednn import OneDnnLinear
from mserve_handlers.huggingface.tuned.packing import (
    PackedLayers,
    Packing,
    plan,
    run_layer,
    to_device,
)

logger = logging.getLogger(__name__)

# These modes record a CUDA graph for every shape. The tuned path records its own, by bucket.
_WITHOUT_GRAPHS = {"reduce-overhead": "default", "max-autotune": "max-autotune-no-cudagraphs"}


class NotTuned(Exception):
    """The message says why."""


class TunedEncoder:
    """Called as the model is, with keywords, and for inference only."""

    def __init__(self, model: PreTrainedModel, layout: Layout, first_token_only: bool) -> None:
        self._device, self._dtype = model.device, model.dtype
        self._twin = _twin_of(model, layout)
        attention.register()
        self._twin.set_attn_implementation(attention.IMPLEMENTATION)
        layers = cast(nn.ModuleList, self._twin.base_model.get_submodule(layout.layers))
        longest = model.config.max_position_embeddings
        self._packed = PackedLayers(layers, layout, longest, first_token_only)
        self._twin.base_model.set_submodule(layout.layers, nn.ModuleList([self._packed]))

        self._recorded_weights: list[tuple[Tensor, int]] = []
        self._gains = ["no padding"]
        if self._packed.last is not None:
            self._gains.append("last layer for the first token only")
        if self._device.type == "cpu":
            self._gains.append(_use_fastest_kernel(layers, layout))

    @property
    def detail(self) -> str:
        return ", ".join(self._gains + ["CUDA graphs"] * bool(self._packed.graphs))

    def __call__(
        self, input_ids: Tensor, attention_mask: Tensor | None = None, **inputs: Any
    ) -> Any:
        mask = torch.ones(input_ids.shape) if attention_mask is None else attention_mask.cpu()
        packing = plan(mask, round_up=self._device.type == "cpu")
        packing = Packing(*(to_device(tensor, self._device) for tensor in packing))
        inputs = {
            name: to_device(value, self._device) if isinstance(value, Tensor) else value
            for name, value in {"input_ids": input_ids, **inputs}.items()
        }
        # transformers passes keywords that it does not know on to the layers.
        return self._twin(**inputs, packing=packing)

    def compile(self, options: Mapping[str, Any], agrees: Callable[[], bool]) -> str | None:
        """Compile one layer, whose code then serves them all. Returns why not, if it could not."""
        if (mode := options.get("mode")) in _WITHOUT_GRAPHS:
            options = {**options, "mode": _WITHOUT_GRAPHS[mode]}
        self._packed.run_layer = compiled = Compiled(run_layer, options, batched=False)
        return compiled.check(agrees)

    def record_graphs(self, agrees: Callable[[], bool]) -> None:
        try:
            row = torch.empty(self._twin.config.hidden_size, dtype=self._dtype, device=self._device)
            self._packed.graphs = Graphs(self._packed.run, row, CudaRecorder(self._device))
            if not agrees():
                raise NotTuned("their answers differed from the plain model's")
        except Exception:
            self._packed.graphs = None
            logger.warning("CUDA graphs failed, so kernels are launched singly.", exc_info=True)
        else:
            self._recorded_weights = [(one, one.data_ptr()) for one in self._packed.parameters()]

    def drop_stale_graphs(self) -> None:
        """A graph reads weights by address, which changes if the model moves away and back."""
        if any(weight.data_ptr() != address for weight, address in self._recorded_weights):
            self._packed.graphs, self._recorded_weights = None, []

    @torch.inference_mode()
    def prepack(self) -> None:
        """Trade the plain model's linear weights, never to be read again, for faster copies."""
        linears = [pair for pair in self._packed.named_modules() if type(pair[1]) is OneDnnLinear]
        for name, linear in cast(list[tuple[str, OneDnnLinear]], linears):
            packed = linear.prepacked()
            row = torch.linspace(-1, 1, linear.weight.shape[1], dtype=self._dtype)[None, None]
            if not agree([packed(row)], [linear(row)], self._dtype):
                logger.warning("Prepacking changed the answers of %s, so it was stopped.", name)
                return
            self._packed.set_submodule(name, packed)
            discard(linear.weight)
        self._gains += ["prepacked weights"] * bool(linears)


def tune(
    model: PreTrainedModel, first_token_only: bool, agrees: Callable[[TunedEncoder], bool]
) -> TunedEncoder:
    """A twin for which `agrees` holds. `model` is left exactly as it was."""
    layout = _layout_of(model)
    try:
        tuned = TunedEncoder(model, layout, first_token_only)
        is_right = agrees(tuned)
    except Exception as error:  # This leans on the insides of torch and transformers.
        logger.warning("The tuned path failed, so the plain model is used.", exc_info=True)
        raise NotTuned(f"the tuned path raised {type(error).__name__}: {error}") from error
    if not is_right:
        logger.warning("The tuned path changed the answers, so the plain model is used.")
        raise NotTuned("the tuned path's answers differed from the plain model's")
    return tuned


def _layout_of(model: PreTrainedModel) -> Layout:
    config = model.config
    if model.device.type not in ("cpu", "cuda"):
        raise NotTuned(f"there is no tuned path on {model.device.type} devices")
    if not type(model).__module__.startswith("transformers."):
        raise NotTuned("the model brings its own code")
    if config.model_type not in LAYOUTS:
        raise NotTuned(f"there is no tuned path for the {config.model_type} architecture")
    if getattr(config, "is_decoder", False) or config.chunk_size_feed_forward:
        raise NotTuned("config.json sets is_decoder or chunk_size_feed_forward")
    layout = LAYOUTS[config.model_type]
    # The twin has copies of the layers, so it would miss a change such as a switch of adapter.
    for part in model.base_model.get_submodule(layout.layers).modules():
        if not type(part).__module__.startswith(("torch.", "transformers.")):
            raise NotTuned(f"its layers hold another library's {type(part).__name__}")
    return layout


def _twin_of(model: PreTrainedModel, layout: Layout) -> PreTrainedModel:
    """A copy of the layers and the modules that hold them. All else, weights too, is shared."""
    layers = model.base_model.get_submodule(layout.layers)
    own = {*layers.modules(), *(part for part in model.modules() if layers in part.modules())}
    shared = chain(model.parameters(), model.buffers(), set(model.modules()) - own)
    return copy.deepcopy(model, memo={id(item): item for item in shared})


def _use_fastest_kernel(layers: nn.ModuleList, layout: Layout) -> Kernel:
    activation = layers[0].get_submodule(layout.activation)
    widening = cast(nn.Linear, layers[0].get_submodule(layout.widening))
    kernel = choose_kernel(widening, activation, can_fuse=isinstance(activation, GELUActivation))
    if kernel is Kernel.PLAIN:
        return kernel
    for layer in layers:
        for name, module in list(layer.named_modules()):
            if type(module) is nn.Linear:
                then_gelu = kernel is Kernel.FUSED and name == layout.widening
                layer.set_submodule(name, OneDnnLinear(module, then_gelu))
        if kernel is Kernel.FUSED:
            layer.set_submodule(layout.activation, nn.Identity())
    return kernel
