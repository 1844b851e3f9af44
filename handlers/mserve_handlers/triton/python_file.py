"""Imports a model.py, from where it lies and wherever mserve itself is installed."""

import importlib.util
import json
import os
import sys
from importlib.machinery import ModuleSpec, SourceFileLoader
from pathlib import Path
from typing import Any

from mserve_handlers.errors import HandlerError
from mserve_handlers.loader import enter_model_dir
from mserve_handlers.triton.config import Config, Manifest
from mserve_handlers.triton.pb_utils.configs import ModelConfig
from mserve_handlers.triton.pb_utils.host import host


def model_class(manifest: Manifest) -> Any:
    """The model's own folder is on the path already. Its version's goes ahead of that."""
    enter_model_dir(Path(manifest.version_folder))
    if Path(manifest.working_folder).is_dir():
        os.chdir(manifest.working_folder)
    host.version_folder = manifest.version_folder
    # Python tells a stale .pyc by size and whole seconds, which a quick edit and reload can defeat.
    sys.dont_write_bytecode, was = True, sys.dont_write_bytecode
    try:
        module = _import(manifest)
    finally:
        sys.dont_write_bytecode = was
    found = getattr(module, "TritonPythonModel", None)
    if not callable(getattr(found, "execute", None)):
        raise HandlerError(
            f"{manifest.file.name} needs a class named TritonPythonModel, with a method "
            "execute(self, requests)."
        )
    return found


def _import(manifest: Manifest) -> Any:
    # As in Triton it is `1.model`, so `from . import x` works, and `import model` may be another.
    package = importlib.util.module_from_spec(ModuleSpec(manifest.version, None, is_package=True))
    package.__path__ = [str(manifest.file.parent)]
    name = f"{manifest.version}.{manifest.file.name.partition('.')[0]}"
    spec = importlib.util.spec_from_file_location(
        name, manifest.file, loader=SourceFileLoader(name, str(manifest.file))
    )
    assert spec and spec.loader
    module = importlib.util.module_from_spec(spec)
    sys.modules |= {manifest.version: package, name: module}
    spec.loader.exec_module(module)
    return module


def auto_completed(manifest: Manifest) -> Config:
    model = model_class(manifest)
    if not hasattr(model, "auto_complete_config"):
        if not (manifest.config["input"] or manifest.config["output"]):
            raise HandlerError(
                "The model has no inputs or outputs. List them in config.pbtxt, or give "
                "TritonPythonModel an auto_complete_config."
            )
        return manifest.config
    result = model.auto_complete_config(ModelConfig(json.dumps(manifest.config)))
    if not isinstance(result, ModelConfig):
        raise HandlerError("auto_complete_config must return the config that it was given.")
    return result.as_dict()
