"""Saved state: what is being served, kept in TorchServe's snapshot files."""

import fcntl
import json
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any

from mserve.config import kinds
from mserve.config.files import json_object, model_versions, parse_json, read_properties
from mserve.config.schema import quoted, spelled
from mserve.errors import ConfigError

FORMAT = 1
FORMAT_KEY = "mserve_snapshot_format"
SNAPSHOTS_KEPT = 10
# What TorchServe writes about a model version beside its settings.
RECORD_KEYS = ("marName", "defaultVersion", "runtimeType")

_FILE_NAME = re.compile(r"(\d{17,})-.+\.cfg")


@dataclass(frozen=True)
class SavedModel:
    name: str
    version: str
    url: str
    default: bool = False
    keys: dict[str, Any] = field(default_factory=dict, hash=False)
    """Settings in model-config.yaml's spelling, such as minWorkers."""


@dataclass(frozen=True)
class Snapshot:
    models: tuple[SavedModel, ...] = ()
    workflows: dict[str, str] = field(default_factory=dict, hash=False)
    """The URL of each workflow, by name."""

    def __str__(self) -> str:
        return ", ".join([*(f"{m.name} {m.version}" for m in self.models), *self.workflows])


@dataclass(frozen=True)
class SavedState:
    file: Path
    snapshot: Snapshot
    properties: dict[str, str]


def parse_snapshot(text: str) -> Snapshot:
    """Reads the value of `model_snapshot`. Raises ValueError."""
    document = json_object(parse_json(text), "The snapshot")
    if "models" not in document:
        raise ValueError('It has no "models".')
    workflows = json_object(document.get("workflows", {}), '"workflows"')
    if not all(isinstance(url, str) for url in workflows.values()):
        raise ValueError("Each workflow must be given by its URL.")
    models = tuple(_saved_model(*entry) for entry in model_versions(document["models"]))
    return Snapshot(models, workflows)


def read_saved_state(log_location: Path, warnings: list[str]) -> SavedState | None:
    """The newest snapshot that can be read, ours or TorchServe's."""
    try:
        files = _snapshot_files(log_location / "config")
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        warnings.append(f"Cannot look for saved state in {error.filename}: {error.strerror}.")
        return None
    for _, file in reversed(files):
        try:
            return _read_snapshot_file(file)
        except (ConfigError, ValueError) as error:
            warnings.append(f"Skipped the saved state in {file}, which cannot be used. {error}")
    return None


def write_snapshot(
    log_location: Path, reason: str, explicit: Mapping[str, str], snapshot: Snapshot
) -> None:
    """Saves the state whole or not at all. Blocks on the disk, and raises OSError.

    `reason` is "startup", "snapshot" or "shutdown", and `explicit` is `Loaded.explicit`.
    """
    import javaproperties

    folder = log_location / "config"
    folder.mkdir(parents=True, exist_ok=True)
    folder_fd = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        fcntl.flock(folder_fd, fcntl.LOCK_EX)
        earlier = _snapshot_files(folder)
        now = datetime.now()
        # Names give the order, so they must rise even if the clock stands still or steps back.
        stamp = max([int(f"{now:%Y%m%d%H%M%S%f}"[:-3]), *(taken + 1 for taken, _ in earlier)])
        name = f"{stamp}-{reason}.cfg"
        # The format comes first, to mark the file as ours; the models last, to expose a cut.
        properties = {
            FORMAT_KEY: str(FORMAT),
            **explicit,
            "model_snapshot": _to_json(snapshot, name, now),
        }
        _write_atomically(folder / name, javaproperties.dumps(properties, timestamp=False))
        os.fsync(folder_fd)
        ours = [file for _, file in earlier if _is_ours(file)]
        for file in ours[: -(SNAPSHOTS_KEPT - 1)]:
            file.unlink(missing_ok=True)
    finally:
        os.close(folder_fd)


def _saved_model(name: str, version: str, entry: Mapping[str, Any]) -> SavedModel:
    record = {spelled(key, RECORD_KEYS) or key: value for key, value in entry.items()}
    model = f"Version {quoted(version)} of {quoted(name)}"
    url = record.get("marName")
    if not isinstance(url, str) or not url.strip():
        raise ValueError(f'{model} needs a "marName".')
    try:
        default = kinds.BOOLEAN.parse(record.get("defaultVersion", False))
    except ValueError as error:
        raise ValueError(f'{model} needs true or false as its "defaultVersion".') from error
    keys = {
        key: value
        for key, value in record.items()
        # TorchServe saves a negative number for a setting that a registration left out.
        if key not in RECORD_KEYS and not (isinstance(value, int) and value < 0)
    }
    return SavedModel(name, version, url.strip(), default, keys)


def _to_json(snapshot: Snapshot, file_name: str, now: datetime) -> str:
    models: dict[str, dict[str, Any]] = {}
    for model in snapshot.models:
        record = {"defaultVersion": model.default, "marName": model.url, **model.keys}
        models.setdefault(model.name, {})[model.version] = record
    return json.dumps(
        {
            "name": file_name,
            "modelCount": len(snapshot.models),
            "created": int(now.timestamp() * 1000),
            "models": models,
            "workflows": snapshot.workflows,
        }
    )


def _snapshot_files(folder: Path) -> list[tuple[int, Path]]:
    """Each file with the time in its name, oldest first."""
    names = (_FILE_NAME.fullmatch(file.name) for file in folder.iterdir())
    return sorted((int(name[1]), folder / name[0]) for name in names if name)


def _read_snapshot_file(file: Path) -> SavedState:
    properties = {entry.key: entry.value for entry in read_properties(file)}
    version = properties.get(FORMAT_KEY, str(FORMAT))
    if version != str(FORMAT):
        raise ValueError(f"It has format {quoted(version)}, which needs a newer mserve.")
    if "model_snapshot" not in properties:
        raise ValueError("It has no model_snapshot.")
    return SavedState(file, parse_snapshot(properties["model_snapshot"]), properties)


def _is_ours(file: Path) -> bool:
    try:
        with file.open("rb") as content:
            return content.read(len(FORMAT_KEY)) == FORMAT_KEY.encode()
    except OSError:
        return False


def _write_atomically(file: Path, text: str) -> None:
    # One name will do under the lock, and the next write reuses what a crash left behind.
    pending = file.with_name(".pending")
    try:
        pending.touch(0o600)  # A model's URL may carry credentials.
        with pending.open("w", encoding="ascii") as output:
            output.write(text)
            output.flush()
            os.fsync(output.fileno())
        pending.replace(file)
    finally:
        pending.unlink(missing_ok=True)
