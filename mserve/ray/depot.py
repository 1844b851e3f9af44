"""The actor that keeps an application's files and keys on the head node, for replicas to come.

Ray's object store would lose them when the deploying process ends, and its runtime environments
are too small for most models.
"""

import contextlib
import hashlib
import secrets
import shutil
from collections.abc import Collection
from pathlib import Path
from typing import Any

import ray

from mserve.errors import ServeError

CHUNK_BYTES = 16 << 20
_NAMESPACE = "mserve"
_ON_THE_HEAD_NODE = {"node:__internal_head__": 0.001}


def digest_of(file: Path) -> str:
    with file.open("rb") as content:
        return hashlib.file_digest(content, "sha256").hexdigest()


class Depot:
    """Files are named by their digests. All is on disk, so a restart loses nothing."""

    def __init__(self, application: str) -> None:
        node = ray._private.worker.global_worker.node
        assert node
        session = Path(node.get_session_dir_path())
        self._home = session / f"mserve-{hashlib.sha256(application.encode()).hexdigest()[:16]}"
        self._files = self._home / "files"
        self._home.mkdir(0o700, exist_ok=True)
        self._files.mkdir(exist_ok=True)

    def missing(self, digests: Collection[str]) -> set[str]:
        return {digest for digest in digests if not (self._files / digest).exists()}

    def append(self, upload: str, chunk: bytes) -> None:
        with (self._files / upload).open("ab") as file:
            file.write(chunk)

    def finish(self, upload: str) -> str:
        """Returns the digest of what arrived."""
        file = self._files / upload
        file.touch()
        return file.replace(self._files / digest_of(file)).name

    def read(self, digest: str, offset: int) -> bytes:
        with (self._files / digest).open("rb") as file:
            file.seek(offset)
            return file.read(CHUNK_BYTES)

    def keep_only(self, digests: Collection[str]) -> None:
        for file in self._files.iterdir():
            if file.name not in digests:
                file.unlink()

    def key(self, role: str, chosen: str | None) -> str:
        """The operator's choice, or else a generated key that outlasts each redeployment."""
        file = self._home / f"{role}.key"
        if chosen:
            file.unlink(missing_ok=True)
            return chosen
        if not file.exists():
            file.write_text(secrets.token_hex(24))
        return file.read_text()

    def generated_keys(self) -> dict[str, str]:
        return {file.stem: file.read_text() for file in sorted(self._home.glob("*.key"))}

    def clear(self) -> None:
        shutil.rmtree(self._home)


def open_depot(application: str) -> Any:
    """A handle to the application's depot, which is started if there is none."""
    actor = ray.remote(Depot).options(
        name=application,
        namespace=_NAMESPACE,
        get_if_exists=True,
        lifetime="detached",
        num_cpus=0,
        resources=_ON_THE_HEAD_NODE,
        max_restarts=-1,
        max_task_retries=-1,
    )
    return actor.remote(application)


def find_depot(application: str) -> Any:
    with contextlib.suppress(ValueError):
        return ray.get_actor(application, _NAMESPACE)
    raise ServeError(
        f"This cluster has no mserve application named {application!r}. "
        "Check the name and the cluster's address, or deploy it."
    )
