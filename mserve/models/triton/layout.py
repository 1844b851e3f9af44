"""Recognises a Triton model's folder, and finds its versions and files."""

import os
from itertools import islice
from pathlib import Path

CONFIG_FILE = "config.pbtxt"

_SIGNS_OF_A_HANDLER = ("MAR-INF", "*handler*.py", "config.json")
_MAX_FOLDERS_SEARCHED = 2000


def is_model_folder(path: Path) -> bool:
    # Unlike Path.exists, this is False where a folder may not be read.
    if not os.path.isdir(path) or os.path.lexists(path / "MAR-INF"):  # noqa: PTH112
        return False
    if os.path.lexists(path / CONFIG_FILE):
        return True
    numbered = list(version_folders(path).values())
    return bool(numbered) and not any(
        any(folder.glob(sign)) for folder in (path, *numbered) for sign in _SIGNS_OF_A_HANDLER
    )


def version_folders(folder: Path) -> dict[int, Path]:
    """By number, the highest first. As in Triton, `01` is no version."""
    found = {
        int(path.name): path
        for path in folder.glob("[0-9]*")
        if path.name.isascii() and path.name.isdigit() and path.name == str(int(path.name))
        if path.is_dir()
    }
    return dict(sorted(found.items(), reverse=True))


def namesakes(repository: Path, file_name: str) -> list[Path]:
    """The files of this name, in any letter case, no deeper than a version's subfolder."""
    found = []
    for parent, folders, files in islice(os.walk(repository), _MAX_FOLDERS_SEARCHED):
        relative = Path(parent).relative_to(repository)
        is_deep = len(relative.parts) >= 3
        folders[:] = [] if is_deep else sorted(n for n in folders if not n.startswith((".", "__")))
        found += [relative / name for name in files if name.lower() == file_name.lower()]
    return found
