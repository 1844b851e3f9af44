"""Reads a handler's spelling and finds the file that it means, without importing anything."""

import difflib
import os
from collections.abc import Iterable
from dataclasses import dataclass
from importlib.machinery import all_suffixes
from itertools import islice
from pathlib import Path, PurePosixPath

from mserve_handlers.builtin import BUILTINS, UNSUPPORTED
from mserve_handlers.errors import HandlerError

_MAX_FILES_COMPARED = 5000


@dataclass(frozen=True)
class HandlerSpec:
    """`file.py`, `dir/file.py`, `module` or `package.module`, and then perhaps `:name`."""

    target: str
    attribute: str | None

    @classmethod
    def parse(cls, text: str) -> "HandlerSpec":
        target, _, attribute = text.replace("\\", "/").partition(":")
        return cls(target.strip(), attribute.strip() or None)

    @property
    def module(self) -> str:
        return PurePosixPath(self.target).name.removesuffix(".py")

    @property
    def names_a_file(self) -> bool:
        return self.target.endswith(".py") or "/" in self.target

    @property
    def is_builtin(self) -> bool:
        return self.target in BUILTINS

    def refuse_if_unsupported(self) -> None:
        if engine := UNSUPPORTED.get(self.target):
            raise HandlerError(
                f"mserve does not have TorchServe's built-in handler {self.target!r}. "
                f"Write a handler file that calls {engine}, and package it with --handler."
            )

    def locate(self, model_dir: Path) -> Path | None:
        """The handler's file in the model's folder. As in TorchServe, the root is tried first."""
        if found := module_file(model_dir, self.module):
            return found
        relative = PurePosixPath(self.target)
        if relative.is_absolute() or ".." in relative.parts:
            return None
        nested = model_dir / relative.parent / f"{self.module}.py"
        return nested if nested.is_file() else None


def module_file(folder: Path, module: str) -> Path | None:
    """The file under `folder` that `import module` would run."""
    parts = module.split(".")
    if not all(parts):
        return None
    stem = folder.joinpath(*parts)
    candidates = [stem / "__init__.py", *(Path(f"{stem}{suffix}") for suffix in all_suffixes())]
    # Unlike Path.is_file, this is False for a name that is too long for the file system.
    return next(filter(os.path.isfile, candidates), None)


def modules_in(folder: Path) -> set[str]:
    """The names that this folder takes from installed packages when it is first on the path."""
    stems = {entry.name.partition(".")[0] for entry in folder.iterdir()}
    return {stem for stem in stems if module_file(folder, stem)}


def files_in(folder: Path) -> list[str]:
    found = (path for path in folder.rglob("*") if "__pycache__" not in path.parts)
    some = islice(filter(Path.is_file, found), _MAX_FILES_COMPARED)
    return sorted(path.relative_to(folder).as_posix() for path in some)


def nearest(wanted: str, files: Iterable[str]) -> list[str]:
    """The few files that a user who typed `wanted` may have meant, the likeliest first."""
    by_name: dict[str, list[str]] = {}
    for file in files:
        by_name.setdefault(PurePosixPath(file).name.lower(), []).append(file)
    close = difflib.get_close_matches(PurePosixPath(wanted).name.lower(), by_name)
    return [file for name in close for file in by_name[name]][:3]
