"""Works out from a model's files, and from the settings, exactly how it will be run."""

import asyncio
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec

from mserve import wire
from mserve.config.model_settings import ResolvedModel, resolve_model_settings
from mserve.config.settings import Settings
from mserve.config.yaml_file import read_yaml
from mserve.errors import InvalidModel
from mserve.models.sources import Source
from mserve_archiver.errors import ArchiveError
from mserve_archiver.manifest import Manifest, check_name, check_version, read_manifest
from mserve_archiver.scan import Libraries, libraries_to_preload
from mserve_handlers.builtin import BUILTINS, HUGGING_FACE, specialise
from mserve_handlers.handler_spec import HandlerSpec

if TYPE_CHECKING:
    from mserve.models.triton.prepare import TensorModel
    from mserve.models.triton.signature import Signature

_HUGGING_FACE_FILES = ("config.json", "modules.json")
_USUAL_CONFIG_FILES = ("model-config.yaml", "model_config.yaml")


@dataclass(frozen=True)
class Plan:
    load: wire.Load
    resolved: ResolvedModel
    runtime: str
    libraries: Libraries
    requirements_file: Path | None
    # For models with a signature: raises if a request does not fit it, and otherwise gives its
    # rows and a key that is equal among the requests that may share a batch.
    check_input: Callable[[wire.Request], tuple[int, Hashable]] | None = None
    tensors: "Signature | None" = None
    steps: tuple[str, ...] = ()  # The models that an ensemble is made of.

    @property
    def inflates_bodies(self) -> bool:
        """A TorchServe handler gets a compressed body as it was sent, and may count on that."""
        return self.tensors is not None or self.load.handler.startswith(HUGGING_FACE)


async def plan_source(
    source: Source,
    settings: Settings,
    name: str | None,
    overrides: Mapping[str, Any],
    version: str | None = None,
    *,
    thorough: bool = False,
) -> Plan:
    """A Triton model may be opened, in another process. `thorough` makes sure that it is."""
    tensors = None
    if source.is_triton:
        from mserve.models.triton.prepare import prepare

        timeout_s = settings.default_startup_timeout_s
        tensors = await prepare(source, name or source.name, version, timeout_s, thorough=thorough)
        version = tensors.manifest.version
    return await asyncio.to_thread(plan_model, source, settings, name, overrides, version, tensors)


def plan_model(
    source: Source,
    settings: Settings,
    name: str | None,
    overrides: Mapping[str, Any],
    version: str | None = None,
    tensors: "TensorModel | None" = None,
) -> Plan:
    """Reads files but runs none of them. Raises InvalidModel or ConfigError."""
    folder = source.folder
    try:
        manifest = read_manifest(folder)
        name = name or (manifest and manifest.name) or source.name
        version = version or (manifest and manifest.version) or "1.0"
        check_name(name)
        check_version(version)
    except ArchiveError as error:
        raise InvalidModel(f"{source.url}: {error}") from error
    if manifest and manifest.runtime.lower() not in ("python", "python3"):
        raise InvalidModel(
            f"{source.url} needs the runtime {manifest.runtime!r}. mserve has no C++ workers: "
            "package the model with a Python handler."
        )

    config_file = _config_file(source, manifest)
    warnings: list[str] = []
    document = read_yaml(config_file, warnings) if config_file else {}
    if manifest and manifest.version and manifest.version != version:
        warnings.append(
            f"{source.url} holds version {manifest.version}, but is served as {version}, which the "
            "snapshot names. Register it again, or name it in --models, to use its own."
        )

    pbtxt = {k: v for k, v in tensors.keys.items() if k not in document} if tensors else {}

    def resolve(handler_defaults: Mapping[str, Any]) -> ResolvedModel:
        resolved = resolve_model_settings(
            settings,
            name,
            version,
            document=pbtxt | document,
            handler_defaults=handler_defaults,
            overrides=overrides,
        )
        resolved.warnings.extend(f"Model {name}: {warning}" for warning in warnings)
        return resolved

    resolved = resolve({})
    if tensors:
        handler = tensors.handler
    else:
        handler = resolved.settings.handler_name or _handler(source, manifest, settings)
    if handler in BUILTINS and not HandlerSpec.parse(handler).locate(folder):
        handler = specialise(handler, folder, document)
        resolved = resolve(BUILTINS[handler].defaults)
    model = resolved.settings
    load = wire.Load(
        name=name,
        version=version,
        model_dir=str(folder),
        handler=handler,
        manifest=manifest.raw if manifest else None,
        config_file=str(config_file) if config_file else None,
        envelope=settings.service_envelope or (manifest.envelope if manifest else None),
        batch_size=model.batch_size,
        continuous=model.continuous_batching,
        concurrent=model.async_communication,
        response_timeout_s=model.response_timeout_s,
        warmup_files=model.warmup_files,
        decode_bodies=settings.decode_input_request,
        max_response_bytes=settings.max_response_bytes,
        limit_image_pixels=settings.limit_max_image_pixels,
        sequence_headers=(
            settings.ts_header_key_sequence_id,
            settings.ts_header_key_sequence_start,
            settings.ts_header_key_sequence_end,
        ),
        metrics_config=str(settings.metrics_config) if settings.metrics_config else None,
        log_level=settings.log_level,
    )
    if tensors:
        return _tensor_plan(tensors, load, resolved, set(pbtxt) - set(overrides))
    requirements = manifest and manifest.requirements_file
    return Plan(
        load,
        resolved,
        manifest.runtime if manifest else "python",
        libraries_to_preload(folder, handler),
        _named_file(source, "requirementsFile", requirements) if requirements else None,
    )


def _tensor_plan(
    model: "TensorModel", load: wire.Load, resolved: ResolvedModel, from_pbtxt: set[str]
) -> Plan:
    manifest, signature = msgspec.structs.asdict(model.manifest), model.signature
    origins = {**resolved.origins, **dict.fromkeys(from_pbtxt, "config.pbtxt")}
    return Plan(
        msgspec.structs.replace(load, manifest=manifest, envelope=None, warmup_files=()),
        replace(resolved, origins=origins, warnings=[*resolved.warnings, *model.warnings]),
        "python",
        model.libraries,
        None,
        signature.check,
        signature,
        signature.steps,
    )


def _config_file(source: Source, manifest: Manifest | None) -> Path | None:
    if manifest is None:
        return next(filter(Path.is_file, map(source.folder.joinpath, _USUAL_CONFIG_FILES)), None)
    # MMDetection's export script puts its own Python config here.
    if manifest.config_file is None or manifest.config_file.endswith(".py"):
        return None
    return _named_file(source, "configFile", manifest.config_file)


def _named_file(source: Source, key: str, name: str) -> Path:
    if not (path := source.folder / name).is_file():
        raise InvalidModel(
            f"The manifest of {source.url} names {name!r} as its {key}, but the file is not there. "
            "Package the model again."
        )
    return path


def _handler(source: Source, manifest: Manifest | None, settings: Settings) -> str:
    if (
        named := source.handler
        or (manifest and manifest.handler)
        or settings.default_service_handler
    ):
        return named
    likely = sorted(path.name for path in source.folder.glob("*handler*.py"))
    if "handler.py" in likely or len(likely) == 1:
        return "handler.py" if "handler.py" in likely else likely[0]
    if not likely and any((source.folder / name).is_file() for name in _HUGGING_FACE_FILES):
        return HUGGING_FACE
    found = f"It could be any of {', '.join(likely)}. " if likely else ""
    raise InvalidModel(
        f"{source.url} does not say which handler to use. {found}Call the file handler.py, set "
        "handlerName in model-config.yaml, or package the model with mserve-archive --handler."
    )
