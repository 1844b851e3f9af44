"""`model = accelerate(model)` puts a handler's own transformers encoder on the tuned path."""

import functools
import inspect
import logging
import operator
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

from mserve_handlers.huggingface.agreement import agree
from mserve_handlers.huggingface.tuned.encoder import NotTuned, TunedEncoder, tune

logger = logging.getLogger(__name__)

Model = TypeVar("Model", bound=nn.Module)

_CLASSIFIER = "ForSequenceClassification"
_TOKEN_BY_TOKEN = ("Model", "ForMaskedLM", "ForQuestionAnswering", "ForTokenClassification")
_INPUTS = {"input_ids", "attention_mask", "token_type_ids", "position_ids", "return_dict"}
_PROBE_LENGTHS = (19, 3, 7, 7)


def accelerate(model: Model) -> Model:
    """Speed up inference in `model`, or in each encoder inside it, and return the same object.

    Call it once the model is on its device. Whatever the tuned path cannot do, such as gradients
    or attentions, runs as before. Outputs at padded positions repeat the last real token's.
    """
    if not isinstance(model, nn.Module):
        raise TypeError(
            f"accelerate() takes a torch.nn.Module, not a {type(model).__name__}. "
            "For a pipeline, call accelerate(pipeline.model)."
        )
    encoders = _encoders_in(model)
    if not encoders:
        logger.warning("accelerate() found no transformers encoder in %s.", type(model).__name__)
    for encoder in encoders:
        name = type(encoder).__name__
        try:
            logger.info("%s runs on the tuned path: %s", name, _install(encoder))
        except NotTuned as refusal:
            logger.warning("accelerate() leaves %s as it is: %s.", name, refusal)
    return model


def _encoders_in(module: nn.Module) -> list[PreTrainedModel]:
    kind = type(module)
    if (
        isinstance(module, PreTrainedModel)
        and kind.__module__.startswith("transformers.")
        and kind.__name__.endswith((_CLASSIFIER, *_TOKEN_BY_TOKEN))
    ):
        return [module]
    return [encoder for child in module.children() for encoder in _encoders_in(child)]


def _install(model: PreTrainedModel) -> str:
    if isinstance(model.forward, _Switch):
        if model.forward.is_current():
            return model.forward.tuned.detail
        model.forward = model.forward.plain
    if model.training:
        raise NotTuned("it is in training mode, so call model.eval() first")
    if model.config.output_attentions or model.config.output_hidden_states:
        raise NotTuned("its config asks for attentions or hidden states")
    agrees = functools.partial(_same, model)
    tuned = tune(model, type(model).__name__.endswith(_CLASSIFIER), agrees)
    if model.device.type == "cuda":
        tuned.record_graphs(functools.partial(agrees, tuned))
    model.forward = _Switch(model, tuned)
    return tuned.detail


@torch.inference_mode()
def _same(model: PreTrainedModel, tuned: Callable[..., Any]) -> bool:
    lengths = torch.tensor(_PROBE_LENGTHS)
    real = torch.arange(max(_PROBE_LENGTHS)) < lengths[:, None]
    seeded = torch.Generator().manual_seed(0)
    ids = torch.randint(model.config.vocab_size, real.shape, generator=seeded)
    ids, real = ids.to(model.device), real.to(model.device)
    found, expected = (
        [
            tensor[real] if tensor.shape[:2] == real.shape else tensor
            for tensor in forward(input_ids=ids, attention_mask=real.long(), return_dict=False)
        ]
        for forward in (tuned, model)
    )
    return agree(found, expected, model.dtype)


class _Switch:
    """Stands in for a model's `forward`, and sends each call down a path that can take it."""

    def __init__(self, model: PreTrainedModel, tuned: TunedEncoder) -> None:
        functools.update_wrapper(self, model.forward)
        self.tuned = tuned
        self._model = model
        self.plain = model.forward
        self._names = list(inspect.signature(model.forward).parameters)
        self._state = _state_of(model)
        self._modules = list(model.modules())
        self._parts = _parts_of(self._modules)
        self._has_warned = False

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        given = dict(zip(self._names, args, strict=False)) | kwargs
        # All the switches that transformers' encoders take are off by default, but return_dict.
        inputs = {
            name: value
            for name, value in given.items()
            if value is not None and (value is not False or name in _INPUTS)
        }
        if len(given) == len(args) + len(kwargs) and self._is_as_tuned() and _suits(inputs):
            self.tuned.drop_stale_graphs()
            return self.tuned(**inputs)
        return self.plain(*args, **kwargs)

    def is_current(self) -> bool:
        """The twin keeps the layers and weights that it was built on, even if they are replaced."""
        parts = _parts_of(self._modules)
        return (
            len(parts) == len(self._parts)
            and all(map(operator.is_, parts, self._parts))
            and _state_of(self._model) == self._state
        )

    def _is_as_tuned(self) -> bool:
        model = self._model
        if torch.compiler.is_compiling() or torch.jit.is_tracing() or model.training:  # type: ignore
            return False
        if torch.is_grad_enabled() and any(weight.requires_grad for weight in model.parameters()):
            if not self._has_warned:
                logger.warning(
                    "Gradients are on, so this call is not accelerated. "
                    "Make predictions under `with torch.inference_mode():`."
                )
            self._has_warned = True
            return False
        return (
            self.is_current()
            and not torch.is_autocast_enabled(model.device.type)
            and not any(map(_is_watched, self._modules[1:]))
        )


def _state_of(model: PreTrainedModel) -> tuple[object, ...]:
    config = model.config
    outputs = config.output_attentions, config.output_hidden_states, config.return_dict
    return model.device, model.dtype, outputs


def _parts_of(modules: list[nn.Module]) -> list[object]:
    # This runs for each call, and torch's own iterators take several times as long.
    parts: list[object] = []
    for module in modules:
        parts += module._modules.values()
        parts += module._parameters.values()
    return parts


def _is_watched(module: nn.Module) -> bool:
    """Whether a tool such as Captum has hooked in. transformers leaves idle hooks of its own."""
    hooks = (*module._forward_hooks.values(), *module._forward_pre_hooks.values())
    return any(not getattr(hook, "__module__", "").startswith("transformers.") for hook in hooks)


def _suits(inputs: Mapping[str, Any]) -> bool:
    ids, mask = inputs.get("input_ids"), inputs.get("attention_mask")
    if not (inputs.keys() <= _INPUTS and isinstance(ids, Tensor) and ids.ndim == 2 and ids.numel()):
        return False
    # Heads read the first position, so it must not be padding.
    return mask is None or (
        isinstance(mask, Tensor) and mask.shape == ids.shape and bool(mask[:, 0].all())
    )
