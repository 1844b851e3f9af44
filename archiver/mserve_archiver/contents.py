"""Decides which files go into an archive, and under which names."""

import glob
import logging
import os
import re
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory

from mserve_archiver.errors import ArchiveError
from mserve_archiver.manifest import MODEL_MANIFEST, WORKFLOW_MANIFEST
from mserve_handlers.handler_spec import nearest

logger = logging.getLogger(__name__)

_LITTER = ("__pycache__", "__MACOSX")
_MAX_STAGED_COPY_BYTES = 16 << 20


class Contents:
    def __init__(self, output: Path) -> None:
        # The source of each member, by its name in the archive.
        self.files: dict[str, Path] = {}
        # Members that are made here, such as the manifest.
        self.texts: dict[str, str] = {}
        self._output = output.resolve()
        self._folders: dict[str, Path] = {}

    def add(self, source: Path, name: str) -> None:
        if name in (MODEL_MANIFEST, WORKFLOW_MANIFEST):
            return  # From an unpacked archive that is being packaged again.
        if not source.is_file():
            raise ArchiveError(f"{source} is a broken link or a special file. Leave it out.")
        if not name.isprintable() or "\\" in name:
            raise ArchiveError(
                f"The name {str(source)!r} has a backslash or an unprintable character. Rename it."
            )
        if name in self.files and self.files[name].samefile(source):
            return
        folders = [str(folder) for folder in PurePosixPath(name).parents]
        taken = [(place, self.files.get(place)) for place in [name, *folders]]
        for place, other in [*taken, (name, self._folders.get(name))]:
            if other:
                raise ArchiveError(
                    f"{other} and {source} would both take the name {place!r} in the archive. "
                    "Rename one, leave one out, or pass --keep-folders."
                )
        self.files[name] = source
        self._folders.update(dict.fromkeys(folders, source))

    def add_file(self, path: str, flag: str) -> Path:
        """Puts the file that a flag names at the root."""
        source = user_path(path)
        if source.is_dir():
            raise ArchiveError(f"{flag} takes a file, but {path} is a folder. Use --extra-files.")
        if not source.exists():
            raise ArchiveError(no_such_file(path, flag))
        self.add(source, source.name)
        return source

    def add_extras(self, lists: Iterable[str], keep_folders_from: list[Path] | None) -> None:
        """Takes comma-separated files, folders and globs.

        A file lands at the root, and so do the contents of a folder, unless paths are to be kept
        from the first of the given folders that holds them.
        """
        for item in (item for text in lists for item in _split(text)):
            for source in _expand(item):
                if keep_folders_from:
                    name = _kept_name(source, keep_folders_from)
                else:
                    name = PurePosixPath("" if source.is_dir() else source.name)
                self._add_tree(source, name, ancestors=frozenset())

    def _add_tree(self, source: Path, name: PurePosixPath, ancestors: frozenset[Path]) -> None:
        real = Path(os.path.realpath(source))
        # An earlier build must not end up inside the next, nor a link lead round in circles.
        if (real == self._output and (ancestors or source.is_file())) or real in ancestors:
            return
        if not source.is_dir():
            self.add(source, str(name))
            return
        for child in sorted(source.iterdir()):
            if not (child.is_dir() and (child.name in _LITTER or child.name.startswith("."))):
                self._add_tree(child, name / child.name, ancestors | {real})

    def source_folders(self) -> list[Path]:
        """Where the archive's top-level code came from, and so where more of it may lie."""
        code = [
            file for name, file in self.files.items() if name.endswith(".py") and "/" not in name
        ]
        return list(dict.fromkeys([*(file.parent.absolute() for file in code), Path.cwd()]))

    @contextmanager
    def staged(self) -> Iterator[Path]:
        """A private folder that looks like the unpacked archive."""
        with TemporaryDirectory(prefix="mserve-archive-") as temporary:
            folder = Path(temporary).resolve()
            for name in [*self.files, *self.texts]:
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
            for name, text in self.texts.items():
                (folder / name).write_text(text, encoding="utf-8")
            for name, source in self.files.items():
                # Code is copied, or Path(__file__).resolve() would lead back to the sources.
                if source.suffix == ".py" or source.stat().st_size <= _MAX_STAGED_COPY_BYTES:
                    shutil.copy(source, folder / name)
                else:
                    (folder / name).symlink_to(source.resolve())
            yield folder


def user_path(text: str) -> Path:
    """Path.expanduser would raise for a name that begins with a ~ and means no user."""
    return Path(os.path.expanduser(text))  # noqa: PTH111


def no_such_file(path: str, flag: str) -> str:
    folder = user_path(path).parent
    beside = [str(folder / entry.name) for entry in folder.iterdir()] if folder.is_dir() else []
    similar = nearest(path, beside)
    hint = f" Did you mean {' or '.join(similar)}?" if similar else ""
    return f"{flag} names {path}, which does not exist.{hint}"


def _split(text: str) -> list[str]:
    is_one = os.path.exists(user_path(text))  # noqa: PTH110 - Path's raises for a long list.
    return [text] if is_one else [item.strip() for item in text.split(",")]


def _expand(item: str) -> list[Path]:
    if not item:
        return []
    path = user_path(item)
    if path.exists():
        return [path]
    if not re.search(r"[*?]|\[.*\]", item):
        raise ArchiveError(no_such_file(item, "--extra-files"))
    # Path.glob takes no absolute pattern, and would match hidden files.
    matches = [Path(match) for match in sorted(glob.glob(str(path)))]  # noqa: PTH207
    if not matches:
        logger.warning("The pattern %s in --extra-files matches no file.", item)
    return [match for match in matches if match.name not in _LITTER]


def _kept_name(source: Path, bases: list[Path]) -> PurePosixPath:
    path = _without_dots(source)
    for base in map(_without_dots, bases):
        if base in path.parents:
            return PurePosixPath(path.relative_to(base))
    return PurePosixPath("" if path == Path.cwd() else path.name)


def _without_dots(path: Path) -> Path:
    """Unlike Path.resolve, this leaves a link under the name that the user knows."""
    return Path(os.path.normpath(path.absolute()))
