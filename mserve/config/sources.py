"""Collects settings, still as text, from each place that can give them."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from mserve.config import kinds
from mserve.config.files import Property, read_properties
from mserve.config.model_settings import MODEL_KEYS, SERVER_WIDE_DEFAULTS
from mserve.config.schema import is_blank, nearest, quoted, show, spelled
from mserve.config.settings import SERVER_SPECS
from mserve.config.snapshot import FORMAT_KEY, SavedState
from mserve.config.torchserve_keys import ACCEPTED, UNSUPPORTED
from mserve.errors import ConfigError

_KNOWN_KEYS = (*SERVER_SPECS, *ACCEPTED, *UNSUPPORTED, FORMAT_KEY)
_TS_VARIABLES = {spec.ts_variable: key for key, spec in SERVER_SPECS.items() if spec.ts_variable}
_BACKSLASH_PAIR = re.compile(r"\\(.)")


@dataclass(frozen=True)
class Given:
    """The text that one source gives for one key."""

    text: str
    origin: str
    expands: bool = False
    """Whether $$NAME$$ in it stands for an environment variable."""
    restored: bool = False
    """Whether it comes from saved state, and so may be out of date."""
    hint: str = ""
    """A likely slip in how it was written."""


def from_flags(flags: Mapping[str, str], warnings: list[str]) -> dict[str, Given]:
    origin = "the command line"
    return {
        key: Given(text, origin)
        for written, text in flags.items()
        if (key := _setting_key(written, text, origin, warnings)) and not is_blank(text)
    }


def from_file(path: Path, warnings: list[str]) -> dict[str, Given]:
    given: dict[str, Given] = {}
    for entry in read_properties(path):
        where = f"{path}, line {entry.line}"
        key = _setting_key(entry.key, entry.value, where, warnings)
        if key is None:
            continue
        if "\ufffd" in entry.value:
            raise ConfigError(f"{where}: the value of {key} is not UTF-8. Save the file as UTF-8.")
        if key in given and given[key].text.strip() != entry.value.strip():
            warnings.append(f"{where}: {key} is set again, replacing {given[key].origin}.")
        given[key] = Given(entry.value, where, expands=True, hint=_likely_slip(key, entry))
    return {key: item for key, item in given.items() if not is_blank(item.text)}


def from_saved_state(
    state: SavedState, flags: Mapping[str, str], warnings: list[str]
) -> dict[str, Given]:
    given = {}
    for key, text in state.properties.items():
        spec = SERVER_SPECS.get(key)
        if spec is None or is_blank(text):
            continue
        if spec.saved:
            given[key] = Given(text, str(state.file), expands=True, restored=True)
        elif spec.guard and key not in flags and text.strip().lower() != show(spec.default):
            warnings.append(
                f"{state.file}: {key} is never restored from saved state. "
                "To keep it, set it in config.properties or on the command line."
            )
    return given


def from_own_variables(environ: Mapping[str, str]) -> dict[str, Given]:
    """The variables that are read whatever the file says."""
    return {
        key: Given(environ[spec.variable], f"${spec.variable}")
        for key, spec in SERVER_SPECS.items()
        if spec.variable and not is_blank(environ.get(spec.variable))
    }


def from_ts_variables(
    environ: Mapping[str, str], warnings: list[str], *, enabled: bool, allow_urls: bool
) -> dict[str, Given]:
    given = {}
    for name, text in sorted(environ.items()):
        if not name.startswith("TS_") or is_blank(text):
            continue
        key = _TS_VARIABLES.get(name)
        if key is None:
            reason = _why_not_a_variable(name)
        elif not enabled:
            reason = "set enable_envvars_config=true in config.properties."
        elif key == "allowed_urls" and not allow_urls:
            reason = "set use_env_allowed_urls=true in config.properties."
        else:
            given[key] = Given(text, f"${name}")
            continue
        if reason:
            warnings.append(f"${name} has no effect: {reason}")
    return given


def _why_not_a_variable(name: str) -> str | None:
    """None for a variable that is not meant for us: other programs use this prefix too."""
    key = name.removeprefix("TS_").lower()
    if key in UNSUPPORTED:
        return f"{UNSUPPORTED[key]}."
    if key in SERVER_SPECS and SERVER_SPECS[key].ts_variable is None:
        return f"set {key} in config.properties."
    if key not in ACCEPTED and (meant := nearest(name, _TS_VARIABLES, cutoff=0.88)):
        return f"did you mean {meant}?"
    return None


def _setting_key(written: str, text: str, where: str, warnings: list[str]) -> str | None:
    """The setting that a key names. If it names none, says why, unless it is harmless."""
    key = spelled(written, _KNOWN_KEYS)
    if key in SERVER_SPECS:
        return key
    if key is None:
        warnings.append(f"{where}: {quoted(written)} has no effect. {_advice(written)}")
    elif key in UNSUPPORTED and text.strip().lower() != "false":
        warnings.append(f"{where}: {key} has no effect: {UNSUPPORTED[key]}.")
    return None


def _advice(written: str) -> str:
    # The server's keys come last, so that they win where both spell the same letters.
    meant = spelled(written, MODEL_KEYS) or nearest(written, (*MODEL_KEYS, *_KNOWN_KEYS), 0.75)
    if meant is None:
        return "It is not a setting; `mserve config` lists them."
    if meant not in MODEL_KEYS:
        return f"Did you mean {meant}?"
    advice = f"{meant} is set per model, in model-config.yaml or the models block."
    if meant in SERVER_WIDE_DEFAULTS:
        advice += f" For every model, use {SERVER_WIDE_DEFAULTS[meant]}."
    return advice


def _likely_slip(key: str, entry: Property) -> str:
    if re.search(r"\s(#|;\s|//\s)", entry.value) and not entry.value.lstrip().startswith("{"):
        return "A comment needs a line of its own; after a value, it is part of the value."
    is_pattern = SERVER_SPECS[key].kind in (kinds.PATTERN, kinds.URL_PATTERNS)
    if is_pattern and set(_BACKSLASH_PAIR.findall(entry.source)) - set("\\:=#!/ u\r"):
        return r"A properties file drops single backslashes; write \\. for \. in a pattern."
    return ""
