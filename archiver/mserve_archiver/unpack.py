"""Unpacks an archive that nobody has vouched for, in little memory and within limits."""

import errno
import gzip
import shutil
import stat
import tarfile
import zipfile
import zlib
from pathlib import Path, PurePosixPath
from typing import IO, cast

from mserve_archiver.errors import ArchiveError
from mserve_archiver.manifest import stays_inside

_CHUNK_BYTES = 1 << 20
# tarfile holds a member's headers in memory, however long they claim to be.
_MAX_TAR_HEADER_BYTES = 1 << 20
_MAX_DEPTH = 100
_DAMAGE = (
    zipfile.BadZipFile,
    gzip.BadGzipFile,
    tarfile.TarError,
    zlib.error,
    EOFError,
    ValueError,
    NotImplementedError,
    RecursionError,
)


def unpack(archive: Path, destination: Path, *, max_bytes: int, max_files: int) -> None:
    """Unpacks a zip (.mar, .war) or a .tar.gz, told apart by content.

    After an ArchiveError the caller removes `destination`, which may be partly filled.
    """
    try:
        with archive.open("rb") as file:
            start = file.read(64)
            file.seek(0)
            destination.mkdir(parents=True, exist_ok=True)
            output = _Output(destination, max_bytes, max_files)
            if start.startswith(b"PK"):
                _unpack_zip(file, output)
            elif start.startswith(b"\x1f\x8b"):
                _unpack_tar(file, output)
            else:
                raise ArchiveError(_not_an_archive(start))
    except ArchiveError as error:
        raise ArchiveError(f"Cannot unpack {archive.name}: {error}") from None
    except _DAMAGE as error:
        raise ArchiveError(
            f"Cannot unpack {archive.name}: it is cut off or damaged ({error}). "
            "Copy or package it again."
        ) from error
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            reason = f"the disk that holds {destination} is full. Free some space there."
        else:
            reason = f"{error!s:.300}."
        raise ArchiveError(f"Cannot unpack {archive.name}: {reason}") from error


def model_root(folder: Path) -> Path:
    """The folder itself or, if all that it holds is one subfolder, that subfolder."""
    entries = [path for path in folder.iterdir() if not path.name.startswith((".", "__"))]
    if len(entries) == 1 and entries[0].is_dir() and entries[0].name not in ("MAR-INF", "WAR-INF"):
        return entries[0]
    return folder


class _Output:
    """The destination, which admits members one by one and then writes them."""

    def __init__(self, folder: Path, max_bytes: int, max_files: int) -> None:
        self._folder = folder
        self._max_bytes = max_bytes
        self._max_files = max_files
        self._free_bytes = shutil.disk_usage(folder).free
        self._bytes = 0
        self._members = 0
        self._paths: set[PurePosixPath] = set()

    def admit(self, name: str, size: int, *, is_plain: bool) -> Path:
        """Both readers stop at a member's declared size, so that size can be trusted."""
        if not stays_inside(name):
            raise ArchiveError(f"its member {name!r:.200} would land outside the model's folder.")
        if not is_plain:
            raise ArchiveError(
                f"its member {name!r:.200} is a link or a special file. Package the file itself."
            )
        # Some Windows tools write backslashes.
        path = PurePosixPath(name.replace("\\", "/"))
        if len(path.parts) > _MAX_DEPTH:
            raise ArchiveError(f"its member {name!r:.200} is over {_MAX_DEPTH} folders deep.")
        self._members += 1
        self._paths.update(path.parents[:-1], [path])
        if max(self._members, len(self._paths)) > self._max_files:
            raise ArchiveError(
                f"it holds more than the limit of {self._max_files:,} files and folders."
            )
        self._bytes += max(size, 0)
        if self._bytes > self._max_bytes:
            raise ArchiveError(
                f"it expands to at least {self._bytes:,} bytes, "
                f"more than the limit of {self._max_bytes:,}."
            )
        if self._bytes > self._free_bytes:
            raise OSError(errno.ENOSPC, "No space left on device")
        return self._folder / path

    def write(self, path: Path, content: IO[bytes], mode: int) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("wb") as file:
            shutil.copyfileobj(content, file, _CHUNK_BYTES)
        if mode & stat.S_IXUSR:
            path.chmod(path.stat().st_mode | stat.S_IXUSR)


def _unpack_zip(file: IO[bytes], output: _Output) -> None:
    with zipfile.ZipFile(file) as archive:
        # A zip lists its members up front, so a bad one is refused before anything is written.
        admitted = [(member, _admit_zip_member(member, output)) for member in archive.infolist()]
        for member, path in admitted:
            if member.filename.endswith(("/", "\\")):
                path.mkdir(parents=True, exist_ok=True)
                continue
            with archive.open(member) as content:
                output.write(path, content, member.external_attr >> 16)


def _admit_zip_member(member: zipfile.ZipInfo, output: _Output) -> Path:
    # zipfile expands bzip2 and LZMA without any bound on memory.
    readable = member.compress_type in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
    if not readable or member.flag_bits & 1:
        raise ArchiveError(
            f"its member {member.filename!r:.200} is encrypted, or compressed by a method other "
            "than deflate. Package it with mserve-archive."
        )
    is_plain = stat.S_IFMT(member.external_attr >> 16) in (0, stat.S_IFREG, stat.S_IFDIR)
    return output.admit(member.filename, member.file_size, is_plain=is_plain)


class _Rationed:
    """A stream that gives out no more than it has been allowed."""

    def __init__(self, stream: gzip.GzipFile) -> None:
        self._stream = stream
        self.allowance = _MAX_TAR_HEADER_BYTES

    def read(self, size: int) -> bytes:
        chunk = self._stream.read(size)
        self.allowance -= len(chunk)
        if self.allowance < 0:
            raise ArchiveError("it holds far more data than its members declare.")
        return chunk


def _unpack_tar(file: IO[bytes], output: _Output) -> None:
    stream = _Rationed(gzip.GzipFile(fileobj=file))
    with tarfile.open(fileobj=cast(IO[bytes], stream), mode="r|", bufsize=1 << 16) as archive:
        for member in archive:
            path = output.admit(member.name, member.size, is_plain=member.isreg() or member.isdir())
            stream.allowance = member.size + _MAX_TAR_HEADER_BYTES
            if content := archive.extractfile(member):
                output.write(path, content, member.mode)
            else:
                path.mkdir(parents=True, exist_ok=True)
            stream.allowance = _MAX_TAR_HEADER_BYTES
    # The checksum comes last, and tarfile stops short of it.
    while stream.read(_CHUNK_BYTES):
        pass


def _not_an_archive(start: bytes) -> str:
    if not start:
        return "the file is empty. Copy or package it again."
    if start.startswith(b"version https://git-lfs"):
        return "it is a Git LFS pointer. Fetch the real file with `git lfs pull`."
    return f"it is neither a zip nor a .tar.gz, as it begins with {start[:24]!r}."
