"""Shows what an archive holds, and checks its imports on this machine."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from rich.filesize import decimal

from mserve_archiver.check import check_imports
from mserve_archiver.contents import no_such_file
from mserve_archiver.errors import ArchiveError
from mserve_archiver.isolated import review_settings
from mserve_archiver.manifest import read_manifest, read_workflow_manifest
from mserve_archiver.terminal import spinner
from mserve_archiver.unpack import model_root, unpack
from mserve_archiver.workflow import function_steps

_MAX_FILES = 100_000
_MAX_EXPANSION = 100
_ALWAYS_ALLOWED_BYTES = 1 << 30


def inspect_archive(archive: Path, *, check: bool, timeout_s: float) -> None:
    with _opened(archive) as folder:
        model, workflow = read_manifest(folder), read_workflow_manifest(folder)
        manifest = model or workflow
        print(json.dumps(manifest.raw, indent=2) if manifest else "There is no manifest.")
        _print_files(folder)

        named: list[str | None] = []
        if model:
            named = [
                model.serialized_file,
                model.model_file,
                model.config_file,
                model.requirements_file,
            ]
        elif workflow:
            named = [workflow.spec_file]
        if absent := [name for name in named if name and not (folder / name).exists()]:
            raise ArchiveError(f"The manifest names {', '.join(absent)}, which the archive lacks.")
        if not check:
            return
        if model and model.config_file:
            files = {path.relative_to(folder).as_posix() for path in folder.rglob("*")}
            review_settings(
                folder / model.config_file, model.name or "", model.version or "1.0", files
            )
        if model and model.handler:
            entry_points = [model.handler]
        elif workflow and workflow.spec_file:
            entry_points = function_steps(folder / workflow.spec_file, workflow.handler)
        else:
            print("No handler is named, so there are no imports to check.")
            return
        check_imports(folder, entry_points, [], timeout_s)
        print("The import check passed.")


@contextmanager
def _opened(archive: Path) -> Iterator[Path]:
    if not archive.exists():
        raise ArchiveError(no_such_file(str(archive), "The command"))
    if archive.is_dir():
        yield model_root(archive.resolve())
        return
    with TemporaryDirectory(prefix="mserve-inspect-") as temporary:
        folder = Path(temporary).resolve()
        max_bytes = max(_ALWAYS_ALLOWED_BYTES, _MAX_EXPANSION * archive.stat().st_size)
        with spinner(f"Unpacking {archive.name}"):
            unpack(archive, folder, max_bytes=max_bytes, max_files=_MAX_FILES)
        yield model_root(folder)


def _print_files(folder: Path) -> None:
    sizes = {path: path.stat().st_size for path in sorted(folder.rglob("*")) if path.is_file()}
    print()
    for path, size in sizes.items():
        name = str(path.relative_to(folder))
        print(f"{decimal(size):>10}  {name if name.isprintable() else ascii(name)}")
    print(f"{decimal(sum(sizes.values())):>10}  in {len(sizes)} files\n", flush=True)
