"""Declares a setting once, as a dataclass field. Parsing, display and the manual follow from it."""

import dataclasses
import difflib
import re
import reprlib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from mserve.config.kinds import Kind, clean_text
from mserve.errors import ConfigError

Row = tuple[str, str, str]
"""A key, its value as shown to users, and where the value came from."""

_brief = reprlib.Repr()
_brief.maxstring = _brief.maxother = 120
_brief.maxlevel = 2
quoted = _brief.repr
"""Users' text as a message shows it: on one line, and cut short."""


@dataclass(frozen=True)
class Spec:
    attribute: str
    key: str
    kind: Kind
    default: Any
    description: str
    section: str
    example: str
    secret: bool
    guard: bool
    saved: bool
    ts_variable: str | None
    variable: str | None

    def parse(self, value: object, where: str, hint: str = "") -> Any:
        try:
            return self.kind.parse(value)
        except ValueError as error:
            found = "" if self.secret else f", not {quoted(value)}"
            problem = f"{where}: {self.key} must be {self.kind.expects}{found}."
            raise ConfigError(" ".join(filter(None, [problem, str(error), hint]))) from error

    def show(self, value: object) -> str:
        return "********" if self.secret and value is not None else show(value)


def setting(
    kind: Kind,
    default: Any,
    description: str,
    *,
    key: str = "",
    section: str = "",
    example: str = "",
    secret: bool = False,
    guard: bool = False,
    saved: bool = True,
    ts_variable: str | None = "",
    variable: str | None = None,
    factory: Callable[[], Any] | None = None,
) -> Any:
    """A dataclass field that users can set.

    `key` is its name in files, if not the attribute's. `section` starts a section of the manual.
    Saved state holds no `secret`, no `guard` and nothing that is not `saved`. `ts_variable`
    replaces the usual TS_ name (None: there is none), and `variable` is one that is always read.
    `factory` makes the field's value where `default` is only how the manual writes it.
    """

    def spec(attribute: str, current_section: str) -> Spec:
        name = key or attribute
        usual_variable = "TS_" + name.removeprefix("ts_").upper()
        return Spec(
            attribute=attribute,
            key=name,
            kind=kind,
            default=default,
            description=description,
            section=section or current_section,
            example=example,
            secret=secret,
            guard=guard,
            saved=saved and not secret and not guard,
            ts_variable=usual_variable if ts_variable == "" else ts_variable,
            variable=variable,
        )

    if factory:
        return dataclasses.field(default_factory=factory, hash=False, metadata={Spec: spec})
    return dataclasses.field(default=default, repr=not secret, metadata={Spec: spec})


def specs_of(settings_class: Any) -> dict[str, Spec]:
    """The settings that a dataclass declares, by key, in order."""
    specs: dict[str, Spec] = {}
    section = ""
    for field in dataclasses.fields(settings_class):
        if Spec in field.metadata:
            spec = field.metadata[Spec](field.name, section)
            specs[spec.key], section = spec, spec.section
    return specs


def rows_of(settings: object, specs: Mapping[str, Spec], origins: Mapping[str, str]) -> list[Row]:
    return [
        (key, spec.show(getattr(settings, spec.attribute)), origins.get(key, "default"))
        for key, spec in specs.items()
    ]


def show(value: object) -> str:
    """A value as it would be written in a file; empty when it is not set."""
    match value:
        case None:
            return ""
        case bool():
            return str(value).lower()
        case re.Pattern():
            return str(value.pattern)
        case tuple() | dict():
            return ", ".join(map(show, value))
        case _:
            return str(value)


def is_blank(value: object) -> bool:
    """A key with nothing after it counts as not given."""
    return value is None or (isinstance(value, str) and not clean_text(value))


def spelled(key: object, known: Iterable[str]) -> str | None:
    """The known key that this one is, but for letter case, spaces and quotes around it."""
    wanted = clean_text(str(key)).lower()
    return next((name for name in known if name.lower() == wanted), None)


def nearest(key: object, known: Iterable[str], cutoff: float = 0.8) -> str | None:
    """The known key that this one was probably meant to be. Case and punctuation do not count."""
    by_letters = {_letters(name): name for name in known}
    matches = difflib.get_close_matches(_letters(str(key)[:100]), by_letters, 1, cutoff)
    return by_letters[matches[0]] if matches else None


def _letters(key: str) -> str:
    return re.sub(r"[\W_]", "", key).lower()
