"""Token authorisation, with TorchServe's key_file.json."""

import enum
import hmac
import json
import math
import os
import secrets
import tempfile
import time
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from mserve.config.settings import Settings
from mserve.errors import BadRequest, ConfigError, InvalidKey

KEY_FILE = "key_file.json"
_REFUSAL = "Token Authorization failed. Token either incorrect, expired, or not provided correctly"


class Role(enum.Enum):
    MANAGEMENT = "management"
    INFERENCE = "inference"
    API = "API"  # Renews the other two.


@dataclass(frozen=True)
class _Key:
    secret: str
    expires_at: float = math.inf


class Keys:
    def __init__(self, settings: Settings, folder: Path) -> None:
        supplied = {
            Role.MANAGEMENT: settings.management_key,
            Role.INFERENCE: settings.inference_key,
            Role.API: settings.api_key,
        }
        self._lifetime_s = settings.token_expiration_min * 60
        self._generated = [role for role in Role if not supplied[role]]
        self._keys = {role: _Key(key) if key else self._new(role) for role, key in supplied.items()}
        # With both working keys supplied there is nothing to renew, and so nothing to write.
        self.file = folder / KEY_FILE if set(self._generated) - {Role.API} else None

    def check(self, role: Role, authorization: str) -> None:
        key = self._keys[role]
        scheme, _, token = authorization.partition(" ")
        offered = token.strip().encode(errors="replace")
        if not (scheme.lower() == "bearer" and hmac.compare_digest(offered, key.secret.encode())):
            where = f"from {KEY_FILE}" if role in self._generated else "that the operator set"
            raise InvalidKey(
                f"{_REFUSAL}. Send 'Authorization: Bearer KEY' with the {role.value} key {where}, "
                "or start the server with --disable-token-auth."
            )
        if time.time() >= key.expires_at:
            raise InvalidKey(
                f"{_REFUSAL}. This key has expired: renew it with GET /token?type={role.value} "
                "on the management port, using the API key."
            )

    def renew(self, role: Role) -> None:
        if role not in self._generated:
            raise BadRequest(f"The {role.value} key was set by the operator, and never expires.")
        keys = self._keys | {role: self._new(role)}
        self._write(keys)  # First, as a key that nobody can read would lock everyone out.
        self._keys = keys

    def publish(self) -> None:
        self._write(self._keys)

    def withdraw(self) -> None:
        if self.file:
            self.file.unlink(missing_ok=True)

    def _new(self, role: Role) -> _Key:
        expires_at = math.inf if role is Role.API else time.time() + self._lifetime_s
        return _Key(secrets.token_hex(24), expires_at)

    def _write(self, keys: dict[Role, _Key]) -> None:
        if self.file is None:
            return
        document = {role.value: _entry(keys[role]) for role in self._generated}
        try:
            fd, pending = tempfile.mkstemp(prefix=f".{KEY_FILE}", dir=self.file.parent)  # 0600
            try:
                with os.fdopen(fd, "w") as file:
                    json.dump(document, file, indent=2)
                Path(pending).replace(self.file)
            finally:
                Path(pending).unlink(missing_ok=True)
        except OSError as error:
            raise ConfigError(
                f"Cannot write {self.file}: {error.strerror}. Start from a folder that can be "
                "written, or set inference_key and management_key.",
                500,
            ) from error


def _entry(key: _Key) -> dict[str, str]:
    if key.expires_at == math.inf:
        return {"key": key.secret}
    return {"key": key.secret, "expiration time": iso(datetime.fromtimestamp(key.expires_at, UTC))}


def iso(moment: datetime) -> str:
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")
