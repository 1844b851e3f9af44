"""Loading a model from each of the PyTorch formats that an archive may hold."""

import importlib.util
import pickle
import sys
import zipfile
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

from mserve_handlers.classes import list_classes_from_module
from mserve_handlers.errors import HandlerError


def load_eager(model_file: Path, weights: Path | None, device: torch.device | None) -> Any:
    """Build the model file's class, and fill it from a state dict or a safetensors file."""
    model = _model_class(model_file)()
    if weights is None:
        return model
    if weights.suffix.lower() == ".safetensors":
        from safetensors.torch import load_model

        load_model(model, weights)
        return model
    if _holds(weights, "/constants.pkl"):
        raise HandlerError(
            f"{weights.name} is TorchScript, which holds its own code. Leave out --model-file."
        )
    try:
        state = torch.load(weights, map_location=device)
    except (pickle.UnpicklingError, EOFError) as error:
        # torch's advice is to pass weights_only=False, in a call that is not the user's.
        raise HandlerError(
            f"{weights.name} ({weights.stat().st_size:,} bytes) is not a plain state dict. If it "
            "holds a whole model or other objects, save torch.save(model.state_dict(), ...) "
            "instead. If it is too small, fetch it again, perhaps with `git lfs pull`."
        ) from error
    try:
        model.load_state_dict(state)
    except (RuntimeError, TypeError) as error:
        raise HandlerError(
            f"{weights.name} does not fit {type(model).__name__} in {model_file.name}. It must be "
            "what torch.save(model.state_dict(), ...) writes for that class: not a training "
            f"checkpoint around it, nor the state of a DataParallel wrapper. {error}"
        ) from error
    return model


def load_torchscript(path: Path, device: torch.device | None) -> Any:
    if not _holds(path, "/constants.pkl"):
        raise HandlerError(
            f"{path.name} is not a whole TorchScript, .onnx, .pt2 or .so model. If it holds only "
            "weights, add the file that defines the model's class with --model-file."
        )
    if device and device.type == "cuda" and importlib.util.find_spec("torch_tensorrt"):
        # This registers the operators that a model compiled by TensorRT calls.
        importlib.import_module("torch_tensorrt")
    return torch.jit.load(path, map_location=device)  # type: ignore[no-untyped-call]


def load_pt2(path: Path, device: torch.device) -> Any:
    """The suffix is shared by AOTInductor's packages and by what `torch.export.save` writes."""
    if _holds(path, "data/aotinductor/"):
        from torch._inductor import aoti_load_package

        return aoti_load_package(str(path))
    from torch.export.passes import move_to_device_pass

    return move_to_device_pass(torch.export.load(path), device).module()


def load_shared_library(path: Path, device: torch.device | None) -> Any:
    from torch._export import aot_load

    return aot_load(str(path), str(device or "cpu"))


def _holds(path: Path, part_of_name: str) -> bool:
    if not zipfile.is_zipfile(path):
        return False
    with zipfile.ZipFile(path) as archive:
        return any(part_of_name in name for name in archive.namelist())


def _model_class(model_file: Path) -> type:
    classes = list_classes_from_module(_import_file(model_file))
    if len(classes) > 1:
        classes = [found for found in classes if issubclass(found, torch.nn.Module)] or classes
    if len(classes) != 1:
        names = ", ".join(found.__name__ for found in classes) or "none"
        raise HandlerError(
            f"{model_file.name} must define exactly one model class, but defines {names}. Write a "
            "model file with one subclass of your model, and add the rest with --extra-files."
        )
    return classes[0]


def _import_file(path: Path) -> ModuleType:
    # By path, so that it is found in a unit test, where the model's folder is not on sys.path.
    imported = sys.modules.get(path.stem)
    if imported and Path(getattr(imported, "__file__", None) or "").resolve() == path.resolve():
        return imported
    spec = importlib.util.spec_from_file_location(path.stem, path)
    if spec is None or spec.loader is None:
        raise HandlerError(f"The model file must be Python source, which {path.name} is not.")
    module = importlib.util.module_from_spec(spec)
    sys.modules.setdefault(path.stem, module)
    spec.loader.exec_module(module)
    return module
