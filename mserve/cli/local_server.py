"""Finds a server on this machine, and its keys."""

import argparse
import contextlib
import fcntl
import os
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path

import msgspec
import psutil

from mserve import instances
from mserve.cli.operator_parsers import Exit
from mserve.cli.outcome import Failure
from mserve.cli.stop import choose
from mserve.config.load import supplied_key
from mserve.errors import ConfigError, ServeError
from mserve.instances import Instance


class Key(msgspec.Struct):
    key: str
    expires_at: datetime | None = msgspec.field(default=None, name="expiration time")

    @property
    def has_expired(self) -> bool:
        return self.expires_at is not None and self.expires_at <= datetime.now(UTC)


def find(pid: int | None) -> Instance | None:
    try:
        return choose(instances.running(), pid)
    except ServeError as error:
        raise Failure(Exit.UNREACHABLE, str(error)) from error


def read_key(server: Instance, role: str) -> Key | None:
    """None if the operator chose that key, or if the server needs none."""
    if server.key_file is None:
        return None
    try:
        keys = msgspec.json.decode(Path(server.key_file).read_bytes(), type=dict[str, Key])
    except (OSError, msgspec.DecodeError) as error:
        raise Failure(
            Exit.KEY_REFUSED,
            f"Cannot read the keys in {server.key_file}: {error}. Give --key, or restart the "
            "server to get new ones.",
        ) from error
    return keys.get(role)


@contextlib.contextmanager
def turn_to_renew(server: Instance) -> Iterator[None]:
    """Two commands that both renewed a key would void each other's."""
    folder = os.open(server.started_in, os.O_RDONLY)  # Not the file, which a renewal replaces.
    try:
        fcntl.flock(folder, fcntl.LOCK_EX)
        yield
    finally:
        os.close(folder)


def chosen_key(server: Instance | None, role: str) -> str | None:
    """A key that the operator chose: from our environment, or from where a local server got it."""
    if (key := os.environ.get(f"MSERVE_{role.upper()}_KEY")) or server is None:
        return key
    flags = argparse.ArgumentParser(add_help=False)
    flags.add_argument("--ts-config", type=Path)
    # Without a key, the server's refusal will say how to give one.
    with contextlib.suppress(psutil.Error, ConfigError, OSError):
        process = psutil.Process(server.pid)
        file = flags.parse_known_args(process.cmdline())[0].ts_config
        return supplied_key(f"{role.lower()}_key", file, process.environ(), Path(server.started_in))
    return None
