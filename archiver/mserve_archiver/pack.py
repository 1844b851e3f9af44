"""Writes an archive in any of its formats, streamed, and visible only once it is whole."""

import io
import logging
import os
import shutil
import stat
import tarfile
import threading
import time
import zipfile
import zlib
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import BinaryIO

from mserve_archiver.contents import Contents
from mserve_archiver.errors import ArchiveError, explain_os_error
from mserve_archiver.terminal import byte_progress

logger = logging.getLogger(__name__)

SUFFIXES = {"default": ".mar", "zip-store": ".mar", "tgz": ".tar.gz", "no-archive": ""}

_CHUNK_BYTES = 1 << 20
_SAMPLE_BYTES = 1 << 17
# Deflate is some twenty times slower than a copy, and takes about 7% off float32 weights.
_WORTHWHILE_SAVING = 0.25


_OnRead = Callable[[int], None]


@dataclass(frozen=True)
class _Member:
    name: str
    content: BinaryIO
    size: int
    mode: int


class _Watched(io.BufferedReader):
    def __init__(self, path: Path, on_read: _OnRead) -> None:
        super().__init__(io.FileIO(str(path)))
        self._on_read = on_read

    def read(self, size: int | None = -1, /) -> bytes:
        chunk = super().read(size)
        self._on_read(len(chunk))
        return chunk


def refuse_to_overwrite(output: Path, *, force: bool) -> None:
    if output.exists() and not force:
        raise ArchiveError(f"{output} already exists. Pass --force to overwrite it.")
    if output.parent.exists() and not output.parent.is_dir():
        raise ArchiveError(f"--export-path must be a folder, but {output.parent} is a file.")


@contextmanager
def packing(contents: Contents, output: Path, archive_format: str) -> Iterator[None]:
    """Writes while the block runs its checks. If the block raises, nothing is left behind."""
    bar, abandoned = byte_progress(), threading.Event()
    total_bytes = sum(source.stat().st_size for source in contents.files.values())
    task = bar.add_task(f"Writing {output.name}", total=total_bytes)

    def on_read(size: int) -> None:
        if abandoned.is_set():
            raise CancelledError
        bar.advance(task, size)

    with ExitStack() as stack:
        with _blaming(output):
            # On the output's disk, so the last step is a rename; hidden, so no server loads it.
            home = next(filter(Path.exists, output.absolute().parents))
            temporary = stack.enter_context(TemporaryDirectory(prefix=".mserve-archive-", dir=home))
        draft = Path(temporary, output.name)
        thread = stack.enter_context(ThreadPoolExecutor(1))
        stack.callback(abandoned.set)
        written = thread.submit(_write, contents, draft, archive_format, on_read)
        yield
        with _blaming(output), bar:
            written.result()
            output.parent.mkdir(parents=True, exist_ok=True)
            if draft.is_dir() and output.is_dir():
                _merge(draft, output, [*contents.files, *contents.texts])
            else:
                draft.replace(output)


@contextmanager
def _blaming(output: Path) -> Iterator[None]:
    """The user knows nothing of the draft, so errors name the output or a source."""
    try:
        yield
    except OSError as error:
        is_draft = ".mserve-archive-" in str(error.filename)
        cause = f"{error.strerror}." if is_draft else explain_os_error(error)
        raise ArchiveError(f"Cannot write {output}: {cause}") from error


def _write(contents: Contents, draft: Path, archive_format: str, on_read: _OnRead) -> None:
    sizes = {name: source.stat().st_size for name, source in contents.files.items()}
    deflated = set(contents.texts)
    if archive_format in ("default", "tgz"):
        deflated |= {name for name, source in contents.files.items() if _deflates_well(source)}
    with closing(_open_each(contents, on_read)) as members:
        if archive_format == "no-archive":
            _write_folder(members, draft)
        elif archive_format == "tgz":
            gain = sum(sizes.get(name, 0) for name in deflated)
            _write_tar(members, draft, gain >= _WORTHWHILE_SAVING * sum(sizes.values()))
        else:
            _write_zip(members, draft, deflated if archive_format == "default" else set())


def _open_each(contents: Contents, on_read: _OnRead) -> Generator[_Member, None, None]:
    for name, source in contents.files.items():
        with _Watched(source, on_read) as file:
            status = os.fstat(file.fileno())
            mode = 0o755 if status.st_mode & stat.S_IXUSR else 0o644
            yield _Member(name, file, status.st_size, mode)
    for name, text in contents.texts.items():
        encoded = text.encode()
        yield _Member(name, io.BytesIO(encoded), len(encoded), 0o644)


def _deflates_well(source: Path) -> bool:
    size = source.stat().st_size
    if size < _CHUNK_BYTES:
        return True
    with source.open("rb") as file:
        sample = b"".join(
            os.pread(file.fileno(), _SAMPLE_BYTES, size * i // 5) for i in range(1, 5)
        )
    return len(zlib.compress(sample, 1)) <= (1 - _WORTHWHILE_SAVING) * len(sample)


def _write_zip(members: Iterator[_Member], draft: Path, deflated: set[str]) -> None:
    with zipfile.ZipFile(draft, "w") as archive:
        for member in members:
            info = zipfile.ZipInfo(member.name, time.localtime()[:6])
            # Knowing the size, zipfile turns to ZIP64 for the members that need it.
            info.file_size = member.size
            info.external_attr = (stat.S_IFREG | member.mode) << 16
            if member.name in deflated:
                info.compress_type = zipfile.ZIP_DEFLATED
            with archive.open(info, "w") as destination:
                shutil.copyfileobj(member.content, destination, _CHUNK_BYTES)
    _flush_to_disk(draft)


def _write_tar(members: Iterator[_Member], draft: Path, compress: bool) -> None:
    with tarfile.open(draft, "w:gz", compresslevel=6 if compress else 0) as archive:
        for member in members:
            info = tarfile.TarInfo(f"{draft.name.removesuffix('.tar.gz')}/{member.name}")
            info.size, info.mode, info.mtime = member.size, member.mode, int(time.time())
            archive.addfile(info, member.content)
    _flush_to_disk(draft)


def _write_folder(members: Iterator[_Member], draft: Path) -> None:
    for member in members:
        path = draft / member.name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch(member.mode)
        with path.open("wb") as destination:
            shutil.copyfileobj(member.content, destination, _CHUNK_BYTES)


def _flush_to_disk(path: Path) -> None:
    with path.open("rb") as file:
        os.fsync(file.fileno())


def _merge(draft: Path, output: Path, names: list[str]) -> None:
    """Other files stay, because people move large weights into such a folder by hand."""
    ours = {name.partition("/")[0] for name in names} | {"__pycache__"}
    if others := sorted({entry.name for entry in output.iterdir()} - ours):
        logger.warning("%s also holds %s, left as it was.", output, ", ".join(others[:10]))
    for name in names:
        (output / name).parent.mkdir(parents=True, exist_ok=True)
        (draft / name).replace(output / name)
