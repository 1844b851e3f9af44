"""Works out the server's settings from flags, the environment, one file and saved state."""

import contextlib
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mserve.config import kinds, sources
from mserve.config.files import parse_json
from mserve.config.model_settings import parse_block_entry, parse_model_keys
from mserve.config.schema import Row, is_blank, quoted, rows_of
from mserve.config.settings import SERVER_SPECS, Settings
from mserve.config.snapshot import Snapshot, read_saved_state
from mserve.config.sources import Given
from mserve.errors import ConfigError

_VARIABLE = re.compile(r"\$\$([A-Za-z_][\w.-]*)\$\$")


@dataclass(frozen=True)
class Loaded:
    settings: Settings
    warnings: list[str]
    file: Path | None
    """The file that gave the settings, which may be a snapshot."""
    saved: Snapshot | None
    """The models of the newest readable saved state, whichever file gave the settings."""
    explicit: dict[str, str]
    """The text of the settings worth saving: no secret, guard or value from the environment."""
    origins: Mapping[str, str]

    def rows(self) -> list[Row]:
        return rows_of(self.settings, SERVER_SPECS, self.origins)


def load_settings(
    flags: Mapping[str, str],
    config_file: Path | None,
    *,
    use_saved_state: bool,
    environ: Mapping[str, str] = os.environ,
) -> Loaded:
    """Flags beat the environment, which beats the file. Raises ConfigError."""
    warnings: list[str] = []
    file = _choose_file(config_file, environ, warnings)
    in_file = sources.from_file(file, warnings) if file else {}
    in_flags = sources.from_flags(flags, warnings)
    in_environment = sources.from_own_variables(environ)

    state = None
    if use_saved_state:
        location = _peek("log_location", in_file | in_environment | in_flags, environ)
        state = read_saved_state(location or Settings().log_location, warnings)
    if state and not file:
        file, in_file = state.file, sources.from_saved_state(state, flags, warnings)

    written = in_file | in_flags
    in_ts_variables = sources.from_ts_variables(
        environ,
        warnings,
        enabled=bool(_peek("enable_envvars_config", written, environ)),
        allow_urls=bool(_peek("use_env_allowed_urls", written, environ)),
    )
    given = in_file | in_ts_variables | in_environment | in_flags
    values = _parse_all(given, environ, warnings)
    _require_whole_key_pair(values, given, warnings)
    if "load_models" in values:
        values["load_models"] = kinds.split_models(values["load_models"], values.get("model_store"))

    origins = {key: given[key].origin for key in values}
    explicit = {
        key: _text_to_save(item, values.get(key) if given[key] is item else None)
        for key, item in written.items()
        if SERVER_SPECS[key].saved and key in values
    }
    if "model_store" in values and "workflow_store" not in values:
        values["workflow_store"], origins["workflow_store"] = values["model_store"], "model_store"
    attributes = {SERVER_SPECS[key].attribute: value for key, value in values.items()}
    settings = Settings(**attributes, given=frozenset(values))
    return Loaded(settings, warnings, file, state.snapshot if state else None, explicit, origins)


def supplied_key(
    key: str, config_file: Path | None, environ: Mapping[str, str], folder: Path
) -> str | None:
    """One of the API keys, as a server started in `folder` read it. Raises ConfigError."""
    with contextlib.chdir(folder):
        file = _choose_file(config_file, environ, [])
    # A pipe, such as /dev/stdin, was for the server alone to read.
    in_file = sources.from_file(file, []) if file and file.is_file() else {}
    enabled = bool(_peek("enable_envvars_config", in_file, environ))
    in_ts_variables = sources.from_ts_variables(environ, [], enabled=enabled, allow_urls=False)
    given = in_file | in_ts_variables | sources.from_own_variables(environ)
    return _peek(key, given, environ) or None


def _choose_file(
    config_file: Path | None, environ: Mapping[str, str], warnings: list[str]
) -> Path | None:
    if named := environ.get("TS_CONFIG_FILE", "").strip():
        file = Path(named).absolute()
        if not file.exists():
            raise ConfigError(f"$TS_CONFIG_FILE names {file}, which does not exist.")
        if config_file and config_file.resolve() != file.resolve():
            warnings.append(f"{config_file} is not read, because $TS_CONFIG_FILE names {file}.")
        return file
    file = (config_file or Path("config.properties")).absolute()
    return file if config_file or file.exists() else None


def _peek(key: str, given: Mapping[str, Given], environ: Mapping[str, str]) -> Any:
    """A setting that decides where the others are read from; None if it is not set."""
    return _parse_all({key: given[key]}, environ, []).get(key) if key in given else None


def _parse_all(
    given: Mapping[str, Given], environ: Mapping[str, str], warnings: list[str]
) -> dict[str, Any]:
    values = {}
    for key, item in given.items():
        try:
            text = _expand(key, item, environ)
            if is_blank(text):
                continue
            value = SERVER_SPECS[key].parse(text, item.origin, item.hint)
            _check_per_model_keys(key, text, value, item.origin, warnings)
        except ConfigError as error:
            _refuse(error, item, warnings)
            continue
        values[key] = value
        if item.hint:
            warnings.append(f"{item.origin}: check {key}. {item.hint}")
    return values


def _refuse(error: ConfigError, item: Given, warnings: list[str]) -> None:
    # Nobody asked for saved state to be read, so it must never be what stops the server.
    if not item.restored:
        raise error
    warnings.append(f"{error} This saved value is ignored.")


def _expand(key: str, item: Given, environ: Mapping[str, str]) -> str:
    def value_of(reference: re.Match[str]) -> str:
        if reference[1] not in environ:
            raise ConfigError(
                f"{item.origin}: {key} uses {reference[0]}, "
                f"but the environment variable {reference[1]} is not set."
            )
        return environ[reference[1]]

    return _VARIABLE.sub(value_of, item.text) if item.expands else item.text


def _check_per_model_keys(
    key: str, text: str, value: Any, origin: str, warnings: list[str]
) -> None:
    """Finds faults now, and not when the model is registered, perhaps days later."""
    if key in ("models", "model_snapshot"):
        repeated: list[str] = []
        parse_json(text, repeated)
        warnings += (
            f"{origin}: {key} gives {quoted(name)} twice, differently. The last counts: remove one."
            for name in repeated
        )
    if key == "models":
        for name, versions in value.items():
            for version, keys in versions.items():
                parse_block_entry(keys, f"{origin}, model {name} {version}", warnings)
    elif key == "model_snapshot":
        for model in value.models:
            parse_model_keys(model.keys, f"{origin}, model {model.name} {model.version}", [])


def _require_whole_key_pair(
    values: dict[str, Any], given: Mapping[str, Given], warnings: list[str]
) -> None:
    pair = ("private_key_file", "certificate_file")
    for key, partner in (pair, pair[::-1]):
        if key in values and partner not in values and "keystore" not in values:
            error = ConfigError(f"{given[key].origin}: {key} needs {partner} to be set too.")
            _refuse(error, given[key], warnings)
            del values[key]


def _text_to_save(item: Given, value: object) -> str:
    # The next start may be in another folder, where a relative path would mean something else.
    is_plain_path = isinstance(value, Path) and not _VARIABLE.search(item.text)
    return str(value) if is_plain_path else item.text
