"""Reads what a sentence-transformers model does after its encoder: pool, project, normalise."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from mserve_handlers.errors import HandlerError
from mserve_handlers.huggingface.checkpoint import Checkpoint, loading
from mserve_handlers.huggingface.files import REPACKAGE, SENTENCE_MODEL_FILE, STAGES_FILE, read_json

# Older files have a switch for each mode. Their vectors are joined in this order.
_SWITCHES = {
    "pooling_mode_cls_token": "cls",
    "pooling_mode_max_tokens": "max",
    "pooling_mode_mean_tokens": "mean",
    "pooling_mode_mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "pooling_mode_weightedmean_tokens": "weightedmean",
    "pooling_mode_lasttoken": "lasttoken",
}


class Stages:
    """A model with no modules.json is pooled as sentence-transformers would pool it."""

    def __init__(self, checkpoint: Checkpoint, pooling: str | None) -> None:
        self._folder = folder = checkpoint.root
        is_causal = any(name.endswith("ForCausalLM") for name in checkpoint.architectures)
        self.modes = ["lasttoken" if is_causal else "mean"]
        self.pools_prompt = True
        self.normalizes = False
        self._projections: list[Callable[[Tensor], Tensor]] = []
        for stage in read_json(folder / STAGES_FILE, list):
            self._add(stage)
        if pooling:
            self.modes = [pooling]

        encoder = read_json(checkpoint.folder / "sentence_bert_config.json")
        self.max_length: int | None = encoder.get("max_seq_length")
        self.lowers_case = bool(encoder.get("do_lower_case"))
        model = read_json(folder / SENTENCE_MODEL_FILE)
        self.prompts: dict[str, str] = model.get("prompts") or {}
        self.default_prompt: str | None = model.get("default_prompt_name")
        self.similarity: str = model.get("similarity_fn_name") or "cosine"

    def pool(self, hidden: Tensor, pooled: Tensor) -> Tensor:
        """One vector for each sequence, from the tokens at which `pooled` is 1."""
        return torch.cat([_pool(mode, hidden.float(), pooled.float()) for mode in self.modes], -1)

    def project(self, vectors: Tensor) -> Tensor:
        """All that follows pooling, but a last normalisation."""
        for projection in self._projections:
            vectors = projection(vectors)
        return vectors

    def _add(self, stage: Mapping[str, str]) -> None:
        package, _, kind = stage["type"].rpartition(".")
        name = f"{stage['path']}/config.json"
        known = ("Transformer", "Pooling", "Dense", "Normalize", "Dropout")
        if kind not in known or not package.startswith("sentence_transformers"):
            raise HandlerError(
                f"modules.json has a {stage['type']!r:.100} stage, but only {', '.join(known)} are "
                "served. Package the model with a handler that calls sentence-transformers."
            )
        if kind in ("Pooling", "Dense") and not (self._folder / name).is_file():
            raise HandlerError(
                f"modules.json names {name}, which is not in the model's folder. {REPACKAGE}"
            )
        if kind == "Pooling":
            self._read_pooling(read_json(self._folder / name))
        elif kind == "Dense":
            self._projections += [nn.functional.normalize] * self.normalizes
            with loading(stage["path"]):
                dense = _dense(self._folder / stage["path"], read_json(self._folder / name))
            self._projections.append(dense)
            self.normalizes = False
        elif kind == "Normalize":
            self.normalizes = True

    def _read_pooling(self, config: Mapping[str, Any]) -> None:
        switched_on = [mode for switch, mode in _SWITCHES.items() if config.get(switch)]
        modes = config.get("pooling_mode") or switched_on or "mean"
        self.modes = [modes] if isinstance(modes, str) else modes
        self.pools_prompt = config.get("include_prompt", True)


def _pool(mode: str, hidden: Tensor, weights: Tensor) -> Tensor:
    if mode == "max":
        return hidden.masked_fill(weights[..., None] == 0, -torch.inf).amax(1)
    positions = torch.arange(1, weights.shape[1] + 1, device=weights.device)
    if mode in ("cls", "lasttoken"):
        chosen = (weights if mode == "cls" else weights * positions).argmax(1)
        return hidden[torch.arange(len(hidden), device=hidden.device), chosen]
    if mode not in _SWITCHES.values():
        raise HandlerError(f"Unknown pooling {mode!r:.40}. Set handler.pooling to mean or cls.")
    weights = weights * positions if mode == "weightedmean" else weights
    total = weights.sum(1, keepdim=True).clamp(min=1e-9)
    summed = (weights[:, None] @ hidden)[:, 0]
    return summed / (total.sqrt() if mode == "mean_sqrt_len_tokens" else total)


def _dense(folder: Path, config: Mapping[str, Any]) -> Callable[[Tensor], Tensor]:
    if config.get("module_input_name", "sentence_embedding") != "sentence_embedding":
        raise ValueError("it works on each token, and only layers after pooling are served")
    if (folder / "model.safetensors").is_file():
        state = load_file(folder / "model.safetensors")
    else:
        state = torch.load(folder / "pytorch_model.bin", map_location="cpu", weights_only=True)
    state = {name: tensor.float() for name, tensor in state.items()}
    weight, bias = state["linear.weight"], state.get("linear.bias")
    # Only torch's own activations, because importing any name that a file gives would run code.
    name = config.get("activation_function", "torch.nn.Tanh")
    if not name.startswith("torch.nn."):
        raise ValueError(f"its activation {name!r:.60} is not one of torch.nn's")
    activation = getattr(nn, name.rpartition(".")[2])()

    def project(vectors: Tensor) -> Tensor:
        output: Tensor = activation(nn.functional.linear(vectors, weight, bias))
        if not config.get("use_residual"):
            return output
        shortcut = state.get("residual.weight")
        return output + (vectors if shortcut is None else vectors @ shortcut.T)

    return project
