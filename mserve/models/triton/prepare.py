"""Works out from a Triton model's folder how its versions will be run."""

import asyncio
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mserve.errors import InvalidModel, VersionNotFound
from mserve.models.sources import Source
from mserve.models.triton import config_file, layout
from mserve.models.triton.inspection import inspect_model
from mserve.models.triton.signature import Signature
from mserve_archiver.scan import Libraries, libraries_to_preload
from mserve_handlers.builtin import BUILTINS
from mserve_handlers.errors import HandlerError
from mserve_handlers.triton.config import (
    ENSEMBLE,
    ONNX,
    PYTHON,
    TORCHSCRIPT,
    Config,
    Manifest,
    is_decoupled,
)
from mserve_handlers.triton.wiring import step_graph


@dataclass(frozen=True)
class _Backend:
    handler: str
    platform: str
    file: str


_BACKENDS = {
    ONNX: _Backend("triton_onnx", "onnxruntime_onnx", "model.onnx"),
    TORCHSCRIPT: _Backend("triton_torchscript", "pytorch_libtorch", "model.pt"),
    PYTHON: _Backend("triton_python", "", "model.py"),
    ENSEMBLE: _Backend("triton_ensemble", "ensemble", ""),
}


@dataclass(frozen=True)
class TensorModel:
    """One version, ready to be planned."""

    handler: str
    manifest: Manifest
    signature: Signature
    keys: dict[str, Any]  # Its config, as model settings.
    libraries: Libraries
    warnings: list[str]


def served_versions(source: Source) -> list[str]:
    """Those that the version policy picks, the highest first."""
    if source.handler:
        return ["1"]
    config = _read(source)
    present = list(layout.version_folders(source.folder))
    policy = config.get("version_policy", {})
    if not present:
        file = config["default_model_filename"] or _BACKENDS[_backend(config, source.folder)].file
        fix = _where_it_lies(source, file) if file else "An ensemble needs one too, though empty."
        raise InvalidModel(f"{source.name} has no version folder, such as {source.name}/1. {fix}")
    if "specific" in policy:
        wanted = sorted(set(policy["specific"]["versions"]), reverse=True)
        if not wanted or not set(wanted) <= set(present):
            raise InvalidModel(
                f"The version_policy of {source.name} asks for the versions {wanted}, "
                f"but its version folders are {present}."
            )
        return list(map(str, wanted))
    count = None if "all" in policy else policy.get("latest", {}).get("num_versions") or 1
    return list(map(str, present[:count]))


async def prepare(
    source: Source, name: str, version: str | None, timeout_s: float, *, thorough: bool = False
) -> TensorModel:
    """The model is opened, in another process, only if `thorough` or to complete its config."""
    backend, manifest = await asyncio.to_thread(_locate, source, name, version)
    written = manifest.config
    warnings = [
        f"Model {name}: {field} in config.pbtxt has no effect."
        for field in config_file.without_effect(written)
    ]
    if backend != ENSEMBLE and (thorough or await asyncio.to_thread(_is_incomplete, manifest)):
        report = await inspect_model(source.folder, manifest, timeout_s, thorough=thorough)
        manifest.config = config_file.normalised(report.config)
        warnings += report.warnings
    config = manifest.config
    config_file.check_tensors(config)
    _check_backend(config, backend)
    keys = _settings(config, backend)
    _fill_defaults(config)
    manifest.labels = await asyncio.to_thread(config_file.read_labels, source.folder, config)
    warnings += [
        f"Model {name}: the labels of {output!r} are not UTF-8, so some letters are lost. "
        "Save the file as UTF-8."
        for output, labels in manifest.labels.items()
        if config_file.UNDECODED in "".join(labels)
    ]
    handler = _BACKENDS[backend].handler
    libraries = await asyncio.to_thread(_libraries, handler, manifest)
    # A limit that nobody has chosen should refuse no request.
    signature = Signature(config, limits_rows=backend != ONNX or bool(written["max_batch_size"]))
    return TensorModel(handler, manifest, signature, keys, libraries, warnings)


def _read(source: Source) -> Config:
    """A source that names a file, a bare model.onnx, has no config."""
    config = config_file.read_config(None if source.handler else source.folder / layout.CONFIG_FILE)
    if config["name"] not in ("", source.name):
        raise InvalidModel(
            f"The config.pbtxt in the folder {source.name} has name: {config['name']!r}. "
            "Make the two the same, or leave the name out."
        )
    return config


def _locate(source: Source, name: str, version: str | None) -> tuple[str, Manifest]:
    config = _read(source)
    version = version or served_versions(source)[0]
    if source.handler:
        folder, config["default_model_filename"] = source.folder, source.handler
    elif not (folder := source.folder / version).is_dir():
        raise VersionNotFound(f"{source.name} has no folder for version {version}.")
    backend = _backend(config, folder)
    config["name"], config["platform"] = name, config["platform"] or _BACKENDS[backend].platform
    manifest = Manifest(config, version, str(folder), str(Path.cwd()))
    if backend != ENSEMBLE:
        config["backend"] = backend
        file = config["default_model_filename"] = (
            config["default_model_filename"] or _BACKENDS[backend].file
        )
        if not manifest.file.exists():
            raise InvalidModel(
                f"{source.name}/{version}/{file} is missing. {_where_it_lies(source, file)}"
            )
    return backend, manifest


def _backend(config: Config, folder: Path) -> str:
    named, platform = config["backend"], config["platform"]
    by_platform = {backend.platform: name for name, backend in _BACKENDS.items()}
    by_platform |= {"": "", PYTHON: PYTHON}
    if named not in ("", *_BACKENDS) or platform not in by_platform:
        what = f"platform {platform!r}" if named in ("", *_BACKENDS) else f"backend {named!r}"
        raise InvalidModel(
            f"mserve does not have the {what}. It has the backends python, onnxruntime and "
            'pytorch (TorchScript), and platform: "ensemble".'
        )
    if config["runtime"].endswith(".py") and named != PYTHON:
        raise InvalidModel(
            f"mserve does not support the runtime {config['runtime']!r}. Export the model as "
            'TorchScript, or wrap it in a TritonPythonModel with backend: "python".'
        )
    if named and by_platform[platform] not in ("", named):
        raise InvalidModel(f"The backend {named!r} and the platform {platform!r} disagree.")
    if chosen := named or by_platform[platform] or ("ensemble_scheduling" in config and ENSEMBLE):
        return str(chosen)
    own_name = config["default_model_filename"]
    for name, backend in _BACKENDS.items():
        if own_name and Path(own_name).suffix.lower() == Path(backend.file).suffix:
            return name
        if backend.file and not own_name and (folder / backend.file).exists():
            return name
    held = ", ".join(sorted(path.name for path in folder.iterdir())[:10]) or "nothing"
    raise InvalidModel(
        f"No backend is named in a config.pbtxt, and {folder.parent.name}/{folder.name} holds no "
        f"model.py, model.onnx or model.pt. It holds {held}. The file belongs in a version folder."
    )


def _where_it_lies(source: Source, file: str) -> str:
    repository = source.folder.parent
    found = layout.namesakes(repository, Path(file).name)
    # One that another model is using is an unlikely one.
    strays = [path for path in found if not _is_in_use(repository, path)]
    if strays:
        places = ", ".join(map(str, strays[:5]))
        return f"A file of that name lies at {places}. Move it here, with the files that it needs."
    return f"Put {file} in the version's folder, or name another with default_model_filename."


def _is_in_use(repository: Path, path: Path) -> bool:
    if len(path.parts) != 3 or not path.parts[1].isdigit():
        return False
    try:
        config = config_file.read_config(repository / path.parts[0] / layout.CONFIG_FILE)
        backend = _backend(config, repository / path.parent)
    except InvalidModel:
        return False
    return path.name == (config["default_model_filename"] or _BACKENDS[backend].file)


def _is_incomplete(manifest: Manifest) -> bool:
    config = manifest.config
    if config["backend"] == TORCHSCRIPT:
        return False  # The file has no types or shapes to give.
    entries = [*config["input"], *config["output"]]
    if not (config["input"] and config["output"]):
        return True
    if any(entry["data_type"] == "TYPE_INVALID" or not entry["dims"] for entry in entries):
        return True
    return config["backend"] == PYTHON and b"auto_complete_config" in manifest.file.read_bytes()


def _check_backend(config: Config, backend: str) -> None:
    if "EXECUTION_ENV_PATH" in config["parameters"]:
        raise InvalidModel(
            "mserve does not support EXECUTION_ENV_PATH. Install the model's packages beside "
            "mserve or into its version folder, and remove the parameter."
        )
    if is_decoupled(config) and backend != PYTHON:
        raise InvalidModel("In mserve only a Python model can be decoupled.")
    if backend == TORCHSCRIPT and not (config["input"] and config["output"]):
        raise InvalidModel(
            "A TorchScript file has no types or shapes. List its tensors in config.pbtxt."
        )
    if backend == ENSEMBLE:
        try:
            step_graph(config)
        except HandlerError as error:
            raise InvalidModel(str(error)) from error


def _settings(config: Config, backend: str) -> dict[str, Any]:
    if backend == ONNX and config["max_batch_size"] > 1:  # As Triton completes it.
        config.setdefault("dynamic_batching", {})
        config |= config_file.normalised(config)
    keys: dict[str, Any] = {"minWorkers": 1}  # Left unset, the count would follow the load.
    if backend == ENSEMBLE:
        return keys | {"asyncCommunication": True, "deviceType": "cpu"}
    if is_decoupled(config):
        keys["asyncCommunication"] = True
    if batching := config.get("dynamic_batching"):
        keys["batchSize"] = max(1, config["max_batch_size"])
        keys["maxBatchDelay"] = math.ceil(batching["max_queue_delay_microseconds"] / 1000)
        if size := batching.get("default_queue_policy", {}).get("max_queue_size"):
            keys["jobQueueSize"] = size
    if groups := config["instance_group"]:
        keys["minWorkers"] = sum((g["count"] or 1) * (len(g["gpus"]) or 1) for g in groups)
        if all(group["kind"] == "KIND_CPU" for group in groups):
            keys["deviceType"] = "cpu"
        elif gpus := sorted({gpu for group in groups for gpu in group["gpus"]}):
            keys["deviceIds"] = gpus
    return keys


def _fill_defaults(config: Config) -> None:
    config.setdefault("version_policy", {"latest": {"num_versions": 1}})
    if config["backend"] and not config["instance_group"]:
        config["instance_group"] = [{"name": "", "count": 1}]
    for number, group in enumerate(config["instance_group"]):
        group["name"] = group["name"] or f"{config['name']}_{number}"
        group["count"] = group["count"] or 1
    config |= config_file.normalised(config)


def _libraries(handler: str, manifest: Manifest) -> Libraries:
    ours = set(BUILTINS[handler].libraries)
    found = Libraries()
    if manifest.config["backend"] == PYTHON:
        found = libraries_to_preload(manifest.file.parent, manifest.file.name)
    return Libraries(*(tuple(sorted({*ours, *names})) for names in found))
