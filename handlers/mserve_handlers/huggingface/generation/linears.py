"""Runs a model's linear layers through oneDNN, with which eight rows cost little more than one."""

import logging
from collections import Counter
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

from mserve_handlers.huggingface.tuned.kernels import Kernel, choose_kernel
from mserve_handlers.huggingface.tuned.memory import discard
from mserve_handlers.huggingface.tuned.onednn import OneDnnLinear

logger = logging.getLogger(__name__)


def load_tuned(load: Callable[[], Any], may_copy: bool) -> tuple[Any, Kernel]:
    """The model, on oneDNN if that is faster and gives the same scores.

    Copies of the weights in oneDNN's own layout are faster still, but workers cannot share them.
    """
    network = load()
    layers = [module for module in network.modules() if type(module) in (nn.Linear, Conv1D)]
    if not layers or choose_kernel(_as_linear(layers[0]), nn.Identity(), False) is Kernel.PLAIN:
        return network, Kernel.PLAIN

    expected = _probe(network)
    users = Counter(w.data_ptr() for _, w in network.named_parameters(remove_duplicate=False))
    try:
        for layer in layers:
            tuned = OneDnnLinear(_as_linear(layer))
            layer.forward = (tuned.prepacked() if may_copy else tuned).forward
            if may_copy and users[layer.weight.data_ptr()] == 1:
                discard(layer.weight)
                # Some models read the weight's dtype. One that reads its values fails the probe.
                layer.weight = nn.Parameter(torch.empty(0), requires_grad=False)
        torch.testing.assert_close(_probe(network), expected, rtol=1e-4, atol=1e-3)
    except Exception as error:  # Whatever the model's own code raises.
        logger.info("This model needs plain linear layers: %s", error)
    else:
        return network, Kernel.ONEDNN
    del network, layers
    return load(), Kernel.PLAIN


def _as_linear(layer: Any) -> Any:
    if isinstance(layer, nn.Linear):
        return layer
    linear = nn.Linear(layer.nx, layer.nf, device="meta")
    linear.weight = nn.Parameter(layer.weight.T, requires_grad=False)
    linear.bias = layer.bias
    return linear


@torch.inference_mode()
def _probe(network: Any) -> Tensor:
    tokens = torch.arange(5, 13)[None]
    decoder = {"decoder_input_ids": tokens} if network.config.is_encoder_decoder else {}
    logits: Tensor = network(input_ids=tokens, **decoder).logits
    return logits
