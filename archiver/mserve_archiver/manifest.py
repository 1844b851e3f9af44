"""Reads and writes an archive's manifest, and holds the rules for the names in it."""

import json
import re
import time
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

from mserve_archiver.errors import ArchiveError
from mserve_handlers import __version__

MODEL_MANIFEST = "MAR-INF/MANIFEST.json"
WORKFLOW_MANIFEST = "WAR-INF/MANIFEST.json"

_MAX_MANIFEST_BYTES = 1 << 20
# A name becomes part of a file's name, which has 255 bytes at most.
_MAX_NAME_CHARS = 200


@dataclass(frozen=True)
class Manifest:
    name: str | None
    version: str | None
    handler: str | None
    runtime: str
    serialized_file: str | None
    model_file: str | None
    config_file: str | None
    requirements_file: str | None
    envelope: str | None
    # The file as written, which handlers see as `context.manifest`.
    raw: dict[str, Any]


@dataclass(frozen=True)
class WorkflowManifest:
    name: str | None
    spec_file: str | None
    handler: str | None
    raw: dict[str, Any]


def read_manifest(folder: Path) -> Manifest | None:
    if (raw := _read_json(folder, MODEL_MANIFEST)) is None:
        return None
    model = _section(raw, "model")
    _file_name(model, "sourceVocab")
    return Manifest(
        name=_text(model, "modelName"),
        version=_text(model, "modelVersion"),
        handler=_file_name(model, "handler"),
        runtime=_text(raw, "runtime") or "python",
        serialized_file=_file_name(model, "serializedFile"),
        model_file=_file_name(model, "modelFile"),
        config_file=_file_name(model, "configFile"),
        requirements_file=_file_name(model, "requirementsFile"),
        envelope=_text(model, "envelope"),
        raw=raw,
    )


def read_workflow_manifest(folder: Path) -> WorkflowManifest | None:
    if (raw := _read_json(folder, WORKFLOW_MANIFEST)) is None:
        return None
    workflow = _section(raw, "workflow")
    return WorkflowManifest(
        name=_text(workflow, "workflowName"),
        spec_file=_file_name(workflow, "specFile"),
        handler=_file_name(workflow, "handler"),
        raw=raw,
    )


def manifest_text(fields: dict[str, Any]) -> str:
    stamp = {"createdOn": time.strftime("%d/%m/%Y %H:%M:%S"), "archiverVersion": __version__}
    return json.dumps(stamp | fields, indent=2)


def check_name(name: str) -> None:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]*", name) or len(name) > _MAX_NAME_CHARS:
        raise ArchiveError(
            f"{name[:_MAX_NAME_CHARS]!r} cannot be a name. Use up to {_MAX_NAME_CHARS} letters, "
            "digits, '_', '-' and '.', starting with a letter or a digit."
        )


def check_version(version: str) -> None:
    if (
        not version.strip(". ")
        or not version.isprintable()
        or re.search(r"[/\\]", version)
        or len(version) > _MAX_NAME_CHARS
    ):
        raise ArchiveError(
            f"{version[:_MAX_NAME_CHARS]!r} cannot be a version, as it becomes part of a URL. Use "
            f"up to {_MAX_NAME_CHARS} characters without slashes or line breaks, such as '1.0'."
        )


def stays_inside(name: str) -> bool:
    """Whether a relative name, with either kind of slash, is confined to its folder."""
    path = PurePosixPath(name.replace("\\", "/"))
    return not (path.is_absolute() or ".." in path.parts or re.match(r"[A-Za-z]:/", str(path)))


def _read_json(folder: Path, name: str) -> dict[str, Any] | None:
    try:
        with (folder / name).open("rb") as file:
            content = file.read(_MAX_MANIFEST_BYTES + 1)
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        raise ArchiveError(f"Cannot read {name}: {error.strerror}.") from error
    if len(content) > _MAX_MANIFEST_BYTES:
        raise ArchiveError(f"{name} is larger than the limit of {_MAX_MANIFEST_BYTES:,} bytes.")
    try:
        raw = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise ArchiveError(f"{name} is not valid JSON ({error}). Package it again.") from error
    if not isinstance(raw, dict):
        raise ArchiveError(f"{name} must hold a JSON object. Package it again.")
    return raw


def _section(raw: dict[str, Any], key: str) -> dict[str, Any]:
    section = raw.get(key) or {}
    if not isinstance(section, dict):
        raise ArchiveError(f"In the manifest, {key!r} must be an object, not {section!r:.100}.")
    return section


def _text(section: dict[str, Any], key: str) -> str | None:
    value = section.get(key)
    if value is None:
        return None
    # Manifests written by hand often give the version as a number.
    if type(value) not in (str, int, float):
        raise ArchiveError(f"In the manifest, {key!r} must be a string, not {value!r:.100}.")
    return str(value).strip() or None


def _file_name(section: dict[str, Any], key: str) -> str | None:
    name = _text(section, key)
    if name is not None and not (stays_inside(name) and name.isprintable()):
        raise ArchiveError(
            f"In the manifest, {key!r} is {name!r:.200}, which is not a name inside the archive. "
            "Give the file's path from the archive's root."
        )
    return name
