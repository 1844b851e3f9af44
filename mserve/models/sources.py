"""Turns what a user names (an archive, a folder, a URL, a hub model) into a folder of files."""

import asyncio
import difflib
import enum
import hashlib
import logging
import os
import re
import shutil
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from urllib.parse import unquote, urlsplit

from mserve.config.settings import Settings
from mserve.errors import DownloadFailed, InvalidModel, ModelNotFound
from mserve.models.commands import run_command
from mserve.models.downloads import download
from mserve.models.triton.layout import is_model_folder
from mserve_archiver.errors import ArchiveError
from mserve_archiver.unpack import model_root, unpack
from mserve_handlers.builtin import HUGGING_FACE

log = logging.getLogger(__name__)

ARCHIVE_SUFFIXES = (".mar", ".model", ".tar.gz")
_SCHEME = re.compile(r"([A-Za-z][A-Za-z0-9+.-]*)://")


class Origin(enum.Enum):
    """Who named a source, which decides what it may be."""

    OPERATOR = enum.auto()  # On the command line or in a file: anything.
    API = enum.auto()  # The store, and allowed_urls.
    SAVED_STATE = enum.auto()  # Was permitted once. Its download is reused, as links expire.


@dataclass(frozen=True)
class Source:
    url: str
    folder: Path
    name: str  # For want of a manifest.
    handler: str | None = None  # Likewise.
    scratch: Path | None = None  # What was made for this source alone.
    download: Path | None = None
    is_triton: bool = False  # Then `handler` is the file of a model that has no folder.

    async def close(self) -> None:
        if self.scratch:
            await asyncio.to_thread(shutil.rmtree, self.scratch, ignore_errors=True)


def scheme_of(url: str) -> str:
    return match[1].lower() if (match := _SCHEME.match(url)) else ""


def name_for(url: str) -> str:
    """A model's name when nothing else gives one."""
    path = urlsplit(url).path if scheme_of(url) in ("http", "https") else url
    last = Path(os.path.abspath(path.partition("@")[0] if scheme_of(url) == "hf" else path)).name  # noqa: PTH100
    if scheme_of(url) == "hf":
        return last
    return re.sub(
        r"\W", "_", re.sub(r"\.(mar|war|model|tar\.gz|tgz|py)$", "", last), flags=re.ASCII
    )


class Sources:
    def __init__(self, settings: Settings, scratch: Path) -> None:
        self._settings = settings
        self._scratch = scratch

    async def open(self, url: str, origin: Origin, store: Path | None) -> Source:
        """The caller closes what it gets."""

        def permit(location: str) -> None:
            if origin is Origin.API:
                self._require_allowed(location)

        scheme = scheme_of(url)
        if scheme or Path(url).is_absolute():
            permit(url)
        if scheme == "hf":
            return await self._fetch_from_hub(url)
        if scheme in ("http", "https"):
            file = self._download_path(url, store)
            if not (origin is Origin.SAVED_STATE and file.exists()):
                log.info("Downloading %s", urlsplit(url).path)
                await download(url, file, permit, self._settings.max_archive_bytes)
            return await self._unpack(url, file, is_download=True)
        if scheme not in ("", "file"):
            raise ModelNotFound(f"{scheme}:// is not supported. Use http, https, file or hf.")

        path = local_path(url, origin, store)
        if source := _triton_source(url, path):
            return source
        if path.is_dir():
            return Source(url, model_root(path), name_for(url))
        if path.suffix == ".py" and origin is not Origin.API:
            return Source(url, path.parent, name_for(url), path.name)
        return await self._unpack(url, path, is_download=False)

    def peek(self, url: str) -> Source | None:
        """The Triton model that an operator means by `url`, if any. It needs no closing."""
        if scheme_of(url) not in ("", "file"):
            return None
        try:
            return _triton_source(url, local_path(url, Origin.OPERATOR, self._settings.model_store))
        except ModelNotFound:
            return None

    def new_folder(self) -> Path:
        return Path(tempfile.mkdtemp(prefix="model-", dir=self._scratch))

    async def _fetch_from_hub(self, url: str) -> Source:
        log.info("Fetching %s", url)
        folder = self.new_folder()
        source = Source(url, folder, name_for(url), HUGGING_FACE, scratch=folder)
        # In a process of its own, which keeps the hub's client out of the frontend's memory.
        hub = (sys.executable, "-P", "-m", "mserve_archiver.hub")
        if (done := await run_command(*hub, url[len("hf://") :], folder)).code:
            await source.close()
            raise DownloadFailed(done.errors.strip().rpartition("\n")[2])
        return source

    def _require_allowed(self, url: str) -> None:
        _refuse_climbing(url)
        store = self._settings.model_store
        if not scheme_of(url):
            if store and Path(url).is_relative_to(store):
                return
            url = f"file://{url}"
        if not any(pattern.fullmatch(url) for pattern in self._settings.allowed_urls):
            raise ModelNotFound(
                f"Given URL {url} does not match any allowed URL(s). Put the archive in the model "
                "store, or add a pattern for it to allowed_urls in config.properties."
            )

    def _download_path(self, url: str, store: Path | None) -> Path:
        # Apart from the store's own archives, so that equal file names never meet.
        home = store if store and os.access(store, os.W_OK) else self._settings.log_location
        digest = hashlib.sha256(url.encode(errors="replace")).hexdigest()[:16]
        return home / ".downloads" / f"{digest}-{PurePosixPath(urlsplit(url).path).name[-100:]}"

    async def _unpack(self, url: str, archive: Path, *, is_download: bool) -> Source:
        limits = self._settings
        folder = None
        try:
            folder = self.new_folder()
            await asyncio.to_thread(
                unpack,
                archive,
                folder,
                max_bytes=limits.max_archive_bytes,
                max_files=limits.max_archive_files,
            )
        except (ArchiveError, OSError) as error:
            if folder:
                await asyncio.to_thread(shutil.rmtree, folder, ignore_errors=True)
            if is_download:
                archive.unlink(missing_ok=True)
            raise InvalidModel(str(error)) from error
        kept = archive if is_download else None
        return Source(url, model_root(folder), name_for(url), scratch=folder, download=kept)


def _triton_source(url: str, path: Path) -> Source | None:
    # `path` has its links resolved, and it is the link that gives a model its name.
    named = Path(os.path.abspath(unquote(url) if scheme_of(url) else url))  # noqa: PTH100
    if is_model_folder(path):
        return Source(url, path, named.name, is_triton=True)
    if named.suffix.lower() == ".onnx" and path.is_file():
        name = re.sub(r"[^\w.-]", "_", named.stem, flags=re.ASCII)
        return Source(url, path.parent, name, path.name, is_triton=True)
    return None


def _refuse_climbing(url: str) -> None:
    if ".." in re.split(r"[/\\]", unquote(url.partition("?")[0] if scheme_of(url) else url)):
        raise ModelNotFound(f"Relative path is not allowed in url: {url}")


def local_path(url: str, origin: Origin, store: Path | None) -> Path:
    if scheme_of(url) == "file":
        places = [Path(unquote(url[len("file://") :]))]
    elif origin is Origin.API:
        _refuse_climbing(url)
        places = [store / url] if store else [Path(url)] * Path(url).is_absolute()
    else:
        places = [*([store / url] if store else []), Path(url).expanduser()]
    if found := next(filter(os.path.exists, places), None):
        return found.resolve()
    if store is None:
        raise ModelNotFound(f"Model not found at: {url}. No --model-store was given to look in.")
    names = [path.name for path in store.iterdir() if not path.name.startswith(".")]
    near = difflib.get_close_matches(url[:255], names)
    hint = f" Did you mean {' or '.join(near)}?" if near else ""
    raise ModelNotFound(f"Model not found at: {url}. It is not in the store, {store}.{hint}")
