"""Packages a model: gathers its files, and checks them before the archive appears."""

import importlib.util
import logging
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from mserve_archiver import hub
from mserve_archiver.check import DEFAULT_TIMEOUT_S, check_imports
from mserve_archiver.contents import Contents, no_such_file, user_path
from mserve_archiver.errors import ArchiveError
from mserve_archiver.isolated import review_settings, run_samples
from mserve_archiver.manifest import MODEL_MANIFEST, check_name, check_version, manifest_text
from mserve_archiver.pack import SUFFIXES, packing, refuse_to_overwrite
from mserve_handlers.builtin import HUGGING_FACE, UNSUPPORTED
from mserve_handlers.handler_spec import HandlerSpec, nearest
from mserve_handlers.huggingface.detect import KNOWN_TASKS, canonical_task, named_task

logger = logging.getLogger(__name__)

RUNTIMES = ("python", "python3")
_USUAL_CONFIG_FILE = "model-config.yaml"


@dataclass
class ModelOptions:
    """The flags of mserve-archive. The first twelve are torch-model-archiver's, in its order."""

    model_name: str
    handler: str | None = None
    version: str = "1.0"
    serialized_file: str | None = None
    model_file: str | None = None
    extra_files: str | list[str] | None = None
    runtime: str = "python"
    export_path: str = "."
    archive_format: str = "default"
    force: bool = False
    requirements_file: str | None = None
    config_file: str | None = None
    hf_model: str | None = None
    task: str | None = None
    keep_folders: bool = False
    no_check: bool = False
    check_timeout: float = DEFAULT_TIMEOUT_S
    sample: list[str] = field(default_factory=list)

    @classmethod
    def from_args(cls, args: object) -> "ModelOptions":
        """From any object with some of these attributes. None stands for the default."""
        values = {name: getattr(args, name, None) for name in cls.__dataclass_fields__}
        given: dict[str, Any] = {name: value for name, value in values.items() if value is not None}
        return cls(**given)


def model_manifest(options: ModelOptions) -> str:
    files = {
        "serializedFile": options.serialized_file,
        "modelFile": options.model_file,
        "requirementsFile": options.requirements_file,
        "configFile": _config_name(options),
    }
    model = {
        "modelName": options.model_name,
        "modelVersion": str(options.version),
        "handler": _handler_in_archive(options),
        **{key: Path(path).name for key, path in files.items() if path},
    }
    return manifest_text({"runtime": options.runtime, "model": model})


def package_model(options: ModelOptions, manifest: str | None = None) -> Path:
    """Returns what it wrote. On an ArchiveError it has written nothing."""
    _check_options(options)
    name = options.model_name + SUFFIXES[options.archive_format]
    output = user_path(options.export_path) / name
    refuse_to_overwrite(output, force=options.force)

    contents = _gather(options, output)
    contents.texts[MODEL_MANIFEST] = manifest or model_manifest(options)
    config_file = contents.files.get(str(_config_name(options)))
    if options.task is not None:
        _set_task(contents, options)
    with packing(contents, output, options.archive_format):
        if config_file and not options.no_check:
            review_settings(config_file, options.model_name, str(options.version), contents.files)
        if options.sample or not options.no_check:
            _try_the_handler(contents, options)
    return output


def _try_the_handler(contents: Contents, options: ModelOptions) -> None:
    with contents.staged() as folder:
        if not options.no_check:
            handlers = [_handler_in_archive(options)]
            check_imports(folder, handlers, contents.source_folders(), options.check_timeout)
        if options.sample:
            run_samples(folder, list(map(user_path, options.sample)), contents.source_folders())


def _check_options(options: ModelOptions) -> None:
    check_name(options.model_name)
    check_version(str(options.version))
    if not (options.handler or options.hf_model):
        raise ArchiveError("Give --handler FILE, --hf-model NAME, or both.")
    if options.runtime not in RUNTIMES:
        raise ArchiveError(
            f"mserve runs Python handlers only, so --runtime cannot be {options.runtime!r}."
        )
    if options.archive_format not in SUFFIXES:
        raise ArchiveError(
            f"{options.archive_format!r} is no archive format. Use one of: {', '.join(SUFFIXES)}."
        )
    if options.task is not None:
        _check_task(options.task)
    for sample in options.sample:
        if user_path(sample).is_dir():
            raise ArchiveError(f"--sample takes a file, but {sample} is a folder.")
        if not user_path(sample).exists():
            raise ArchiveError(no_such_file(sample, "--sample"))


def _check_task(task: str) -> None:
    name = named_task({"handler": {"task": task}})
    if name is None:
        raise ArchiveError("--task is empty. Give a task, such as text-classification.")
    # Not an error, as transformers gains tasks and a model may bring its own.
    if canonical_task(name) not in KNOWN_TASKS:
        hint = "".join(f" Did you mean {near}?" for near in nearest(name, KNOWN_TASKS)[:1])
        logger.warning("--task %r is not a task that mserve knows.%s", task, hint)


def _config_name(options: ModelOptions) -> str | None:
    if options.config_file:
        return Path(options.config_file).name
    return _USUAL_CONFIG_FILE if options.task else None


def _set_task(contents: Contents, options: ModelOptions) -> None:
    """Writes `handler.task` into the archive's copy of the model's settings."""
    name = str(_config_name(options))
    file = contents.files.pop(name, None)
    try:
        config = (yaml.safe_load(file.read_bytes()) if file else None) or {}
        config["handler"] = {**(config.get("handler") or {}), "task": options.task}
    except (yaml.YAMLError, ValueError, RecursionError, TypeError, AttributeError) as error:
        raise ArchiveError(
            f"--task cannot be added to {file}, which must be a YAML mapping with keys and values "
            f"under handler: {error}"
        ) from error
    contents.texts[name] = yaml.safe_dump(config, sort_keys=False, allow_unicode=True)


def _handler_in_archive(options: ModelOptions) -> str:
    return str(options.handler or HUGGING_FACE).strip().rpartition("/")[2]


def _gather(options: ModelOptions, output: Path) -> Contents:
    contents = Contents(output)
    handler = HandlerSpec.parse(str(options.handler or HUGGING_FACE))
    handler_file = user_path(handler.target.removesuffix(".py") + ".py")
    # As in torch-model-archiver, a built-in's name means the built-in, whatever lies nearby.
    is_named = handler.is_builtin or handler.target in UNSUPPORTED
    is_file = not is_named and handler_file.exists()
    if is_file:
        contents.add_file(str(handler_file), "--handler")
    for flag, path in {
        "--model-file": options.model_file,
        "--serialized-file": options.serialized_file,
        "--requirements-file": options.requirements_file,
        "--config-file": options.config_file,
    }.items():
        if path:
            contents.add_file(path, flag)

    extras = options.extra_files or []
    bases = [handler_file.parent, Path.cwd()] if options.keep_folders else None
    contents.add_extras(map(str, extras if isinstance(extras, list) else [extras]), bases)
    if not (is_named or is_file or _is_module(handler, contents)):
        raise ArchiveError(no_such_file(str(handler_file), "--handler"))

    # Last, so that a slip in another flag is not found only after a long download.
    if options.hf_model:
        for name, source in hub.model_files(str(options.hf_model)).items():
            contents.add(source, name)
    return contents


def _is_module(handler: HandlerSpec, contents: Contents) -> bool:
    """Whether the handler comes with the extra files, or is a module of an installed package."""
    if f"{handler.module.replace('.', '/')}.py" in contents.files:
        return "/" not in handler.target
    package, dot, _ = handler.module.partition(".")
    if handler.names_a_file or not (package and dot):
        return False
    return package == "ts" or importlib.util.find_spec(package) is not None
