"""Carries files and folders from the deploying machine, through the depot, to each replica."""

import secrets
import stat
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import ray

from mserve.errors import InvalidModel
from mserve.ray.depot import CHUNK_BYTES, digest_of

_LEFT_BEHIND = {".git", "__pycache__"}


class File(NamedTuple):
    origin: Path
    digest: str
    size: int
    mode: int


@dataclass
class Cargo:
    """Places are relative to the folder that it is unloaded into."""

    folders: list[Path] = field(default_factory=list)  # An empty one can be a Triton version.
    files: dict[Path, File] = field(default_factory=dict)

    @property
    def digests(self) -> set[str]:
        return {file.digest for file in self.files.values()}

    def has(self, place: Path) -> bool:
        return place in self.files or place in self.folders

    def add(self, origin: Path, place: Path, within: tuple[Path, ...] = ()) -> None:
        """Links are followed, as their targets will not be on the other machine."""
        try:
            found = origin.stat()
            if stat.S_ISREG(found.st_mode):
                mode = stat.S_IMODE(found.st_mode)
                self.files[place] = File(origin, digest_of(origin), found.st_size, mode)
            elif stat.S_ISDIR(found.st_mode) and (folder := origin.resolve()) not in within:
                self.folders.append(place)
                for entry in sorted(origin.iterdir()):
                    if entry.name not in _LEFT_BEHIND:
                        self.add(entry, place / entry.name, (*within, folder))
        except OSError as error:
            raise InvalidModel(
                f"Cannot read {origin} to copy it to the cluster: {error.strerror}. "
                "Make it readable, or remove it."
            ) from error

    def upload(self, depot: Any) -> None:
        by_digest = {file.digest: file for file in self.files.values()}
        for digest in ray.get(depot.missing.remote(self.digests)):
            origin, upload = by_digest[digest].origin, f"upload-{secrets.token_hex(8)}"
            with origin.open("rb") as content:
                while chunk := content.read(CHUNK_BYTES):
                    ray.get(depot.append.remote(upload, chunk))
            if ray.get(depot.finish.remote(upload)) != digest:
                raise InvalidModel(f"{origin} changed while it was being copied. Deploy again.")

    def unload(self, depot: Any, home: Path) -> None:
        for place in self.folders:
            (home / place).mkdir(parents=True, exist_ok=True)
        for place, file in self.files.items():
            target = home / place
            target.parent.mkdir(parents=True, exist_ok=True)
            with target.open("wb") as content:
                for offset in range(0, file.size, CHUNK_BYTES):
                    content.write(ray.get(depot.read.remote(file.digest, offset)))
            target.chmod(file.mode)
