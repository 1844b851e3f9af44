"""Each running server has a private folder, by which commands find it and its leftovers."""

import contextlib
import fcntl
import json
import os
import shutil
import stat
import tempfile
from collections.abc import Iterator
from pathlib import Path

import msgspec

from mserve.errors import ServeError

_RECORD = "instance.json"


class Instance(msgspec.Struct):
    pid: int
    started_in: str
    addresses: dict[str, str]
    key_file: str | None
    shutdown_timeout_s: float


@contextlib.contextmanager
def private_folder() -> Iterator[Path]:
    """Locked while this process lives. If it is killed, the next server clears the folder away."""
    home = _home()
    with _locked(home, fcntl.LOCK_EX), contextlib.ExitStack() as lock:
        for folder in home.iterdir():
            if not _is_in_use(folder):
                shutil.rmtree(folder, ignore_errors=True)
        folder = Path(tempfile.mkdtemp(prefix=f"{os.getpid()}-", dir=home))
        lock.enter_context(_locked(folder, fcntl.LOCK_EX))
        held = lock.pop_all()
    with held:
        try:
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)


def announce(folder: Path, instance: Instance) -> None:
    pending = folder / f"{_RECORD}.new"
    # The standard json, since a folder's name need not be UTF-8.
    pending.write_text(json.dumps(msgspec.structs.asdict(instance)))
    pending.replace(folder / _RECORD)


def running() -> list[Instance]:
    instances = []
    for folder in sorted(_home().iterdir()):
        with contextlib.suppress(FileNotFoundError, NotADirectoryError):
            record = (folder / _RECORD).read_bytes()
            if _is_in_use(folder):
                instances.append(msgspec.convert(json.loads(record), Instance))
    return instances


def _home() -> Path:
    home = Path(tempfile.gettempdir()).resolve() / f"mserve-{os.getuid()}"
    home.mkdir(0o700, exist_ok=True)
    found = home.lstat()
    if found.st_uid != os.getuid() or not stat.S_ISDIR(found.st_mode) or found.st_mode & 0o022:
        raise ServeError(
            f"{home} must be a folder that only you can write. Remove it, or set TMPDIR elsewhere."
        )
    return home


def _is_in_use(folder: Path) -> bool:
    try:
        with _locked(folder, fcntl.LOCK_SH | fcntl.LOCK_NB):
            return False
    except BlockingIOError:
        return True
    except FileNotFoundError:
        return False


@contextlib.contextmanager
def _locked(folder: Path, operation: int) -> Iterator[None]:
    fd = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(fd, operation)
        yield
    finally:
        os.close(fd)
