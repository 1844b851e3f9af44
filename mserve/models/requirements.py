"""Gives a model with a requirements file an environment of its own, once.

It is a virtual environment that also sees the server's packages, so only what is missing or of
another version is installed, and no other model is affected.
"""

import asyncio
import fcntl
import hashlib
import logging
import re
import shutil
import site
import sys
import sysconfig
import venv
from pathlib import Path

import platformdirs

from mserve.errors import InstallFailed
from mserve.models.commands import run_command

log = logging.getLogger(__name__)

_COMPLETE = "installed"
_REASON_LINES = 15
_LOCK_POLL_S = 0.2


async def python_for(model: str, requirements_file: Path) -> str:
    """The interpreter that has these requirements."""
    digest = await asyncio.to_thread(_fingerprint, requirements_file)
    environment = platformdirs.user_cache_path("mserve") / "environments" / digest
    try:
        environment.parent.mkdir(parents=True, exist_ok=True)
        with environment.with_suffix(".lock").open("w") as lock:
            await _acquire(lock.fileno())
            if not (environment / _COMPLETE).exists():
                await _install(model, requirements_file, environment)
    except OSError as error:
        raise InstallFailed(
            f"Custom pip package installation failed for model {model}: {error}. "
            "Set XDG_CACHE_HOME to a folder that can be written and has room."
        ) from error
    return str(environment / "bin" / "python")


async def _acquire(fd: int) -> None:
    # Polled, because a thread that waits for another server's install could not be cancelled.
    while True:
        try:
            return fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            await asyncio.sleep(_LOCK_POLL_S)


async def _install(model: str, requirements_file: Path, environment: Path) -> None:
    log.info("Installing the requirements of %s", model)
    await asyncio.to_thread(venv.create, environment, clear=True, symlinks=True)
    packages = sysconfig.get_path("purelib", "venv", {"base": environment})
    Path(packages, "zz_server.pth").write_text(
        "".join(f"import site; site.addsitedir({folder!r})\n" for folder in _server_packages())
    )
    pip = (environment / "bin" / "python", "-P", "-m", "pip", "--disable-pip-version-check")
    done = await run_command(
        *pip, "install", "--no-input", "-r", requirements_file, cwd=requirements_file.parent
    )
    if done.code:
        await asyncio.to_thread(shutil.rmtree, environment, ignore_errors=True)
        reason = "\n".join((done.errors or done.output).strip().splitlines()[-_REASON_LINES:])
        raise InstallFailed(f"Custom pip package installation failed for model {model}:\n{reason}")
    (environment / _COMPLETE).touch()


def _server_packages() -> list[str]:
    user = [site.getusersitepackages()] if site.ENABLE_USER_SITE else []
    return [*user, *site.getsitepackages()]


def _fingerprint(requirements_file: Path) -> str:
    """Of this interpreter, the requirements, and every file of the model that they mention."""
    folder = requirements_file.parent
    digest = hashlib.sha256(f"{sys.prefix} {sys.version}".encode())
    pending, seen = [requirements_file], set()
    while pending:
        if (path := pending.pop().resolve()) in seen or not path.is_relative_to(folder.resolve()):
            continue
        seen.add(path)
        if path.is_dir():
            pending += sorted(p for p in path.iterdir() if p.name != "__pycache__")
        elif path.is_file():
            with path.open("rb") as file:
                digest.update(path.name.encode() + hashlib.file_digest(file, "sha256").digest())
            if path == requirements_file.resolve() or path.suffix in (".txt", ".in"):
                text = re.sub(r"(?m)(^|\s)#.*", "", path.read_text("utf-8-sig", errors="replace"))
                words = re.findall(r"[\w.+/-]{1,255}", text)
                pending += [path.parent / word for word in words]
    return digest.hexdigest()[:24]
