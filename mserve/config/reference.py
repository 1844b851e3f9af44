"""Writes config.properties.example and the tables of docs/configuration.md.

Run `python -m mserve.config.reference` in the repository's root after changing a setting.
"""

import itertools
import re
import textwrap
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from mserve.config import kinds
from mserve.config.model_settings import MODEL_SPECS
from mserve.config.schema import Spec, show
from mserve.config.settings import SERVER_SPECS
from mserve.config.torchserve_keys import ACCEPTED, UNSUPPORTED

MANUAL = Path("docs/configuration.md")
EXAMPLE = Path("config.properties.example")

_GENERATED = re.compile(r"(<!-- generated: (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)
_EXAMPLE_HEADING = """\
# Every mserve setting, with its default or, where it has none, an example.
# Copy this file to config.properties and remove the # from the lines that you change.
# docs/configuration.md covers the syntax, environment variables and per-model settings.
"""


def render(root: Path) -> dict[Path, str]:
    """What each generated file under `root` should hold."""
    tables = {
        "server": _setting_tables(SERVER_SPECS),
        "model": _setting_tables(MODEL_SPECS),
        "no_effect": _no_effect_table(),
    }
    manual = _GENERATED.sub(
        lambda block: block[1] + tables[block[2]] + block[3],
        (root / MANUAL).read_text(encoding="utf-8"),
    )
    return {root / MANUAL: manual, root / EXAMPLE: _example()}


def _example() -> str:
    lines = [_EXAMPLE_HEADING]
    for section, specs in _sections(SERVER_SPECS):
        lines.append(f"# ---- {section} ----\n")
        for spec in specs:
            about = f"{_description(spec)} Takes {spec.kind.expects}.".replace("`", "")
            lines += textwrap.wrap(about, 100, initial_indent="# ", subsequent_indent="# ")
            lines.append(f"#{spec.key}={_default(spec) or spec.example}\n")
    return "\n".join(lines)


def _setting_tables(all_specs: Mapping[str, Spec]) -> str:
    tables = []
    for section, specs in _sections(all_specs):
        rows = [
            (_code([spec.key]), _code([_default(spec)]), spec.kind.expects, _description(spec))
            for spec in specs
        ]
        tables.append(f"### {section}\n\n{_table(('Key', 'Default', 'Takes', 'Meaning'), rows)}")
    return "\n".join(tables)


def _no_effect_table() -> str:
    by_reason: dict[str, list[str]] = {}
    for key, reason in UNSUPPORTED.items():
        by_reason.setdefault(reason, []).append(key)
    rows = [(_code(keys), reason) for reason, keys in by_reason.items()]
    return _table(("Keys", "Warning"), [*rows, (_code(ACCEPTED), "none: they are not needed")])


def _sections(specs: Mapping[str, Spec]) -> Iterator[tuple[str, Iterator[Spec]]]:
    return itertools.groupby(specs.values(), lambda spec: spec.section)


def _description(spec: Spec) -> str:
    return spec.description + (f" Also read from `${spec.variable}`." if spec.variable else "")


def _default(spec: Spec) -> str:
    if spec.kind is kinds.SIZE and spec.default:
        for unit in ("GiB", "MB"):
            count, rest = divmod(spec.default, kinds.SIZE.parse(f"1{unit}"))
            if not rest:
                return f"{count}{unit}"
    return show(spec.default)


def _code(words: Iterable[str]) -> str:
    return ", ".join(f"`{word}`" for word in words if word)


def _table(header: tuple[str, ...], rows: Iterable[tuple[str, ...]]) -> str:
    rule = ("---",) * len(header)
    return "".join(f"| {' | '.join(row)} |\n" for row in (header, rule, *rows))


if __name__ == "__main__":
    for file, text in render(Path.cwd()).items():
        file.write_text(text, encoding="utf-8")
