"""Finds out, before any server does, whether an archive's imports will work."""

import logging
import os
import re
import shlex
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import msgspec

from mserve_archiver.errors import ArchiveError
from mserve_archiver.imports import Import, Setup, follow_imports
from mserve_archiver.isolated import run_probe
from mserve_archiver.manifest import Manifest, read_manifest
from mserve_archiver.probe import Answer, Question
from mserve_archiver.terminal import spinner
from mserve_handlers.builtin import BUILTINS
from mserve_handlers.diagnosis import Diagnosis
from mserve_handlers.handler_spec import HandlerSpec, files_in, module_file
from mserve_handlers.packages import install_command, pip_name

logger = logging.getLogger(__name__)

DEFAULT_TIMEOUT_S = 120.0


@dataclass(frozen=True)
class _Problem:
    text: str
    fatal: bool


def check_imports(
    folder: Path, entry_points: list[str], source_folders: list[Path], timeout_s: float
) -> None:
    """Raises for what is sure to fail in the unpacked `folder`, and warns of what may.

    `source_folders` are where a file that was left out might still be lying.
    """
    manifest = read_manifest(folder)
    model_file = manifest.model_file if manifest else None
    if model_file and not model_file.endswith(".py"):
        model_file = None
    handlers = [HandlerSpec.parse(spec) for spec in entry_points]
    files = [handler.locate(folder) for handler in handlers]
    # Ours are known to import, given their libraries, and importing those takes seconds.
    builtins = {
        h.target for h, file in zip(handlers, files, strict=True) if h.is_builtin and not file
    }
    libraries = {library for name in builtins for library in BUILTINS[name].libraries}

    roots = [*filter(None, files), *([folder / model_file] if model_file else [])]
    findings = list(follow_imports(folder, [root for root in roots if root.is_file()]))
    imports = [found for found in findings if isinstance(found, Import)]
    question = Question(
        folder=str(folder),
        entry_points=[] if builtins else entry_points,
        model_file=model_file,
        # Standard modules are absent only where code for another platform asks for them.
        modules=sorted({found.top for found in imports} - sys.stdlib_module_names | libraries),
        timeout_s=timeout_s,
    )
    with spinner("Checking imports"):
        answer = run_probe(question, source_folders)

    review = _Review(
        folder,
        source_folders,
        answer,
        _read_requirements(folder, manifest),
        changes_path=Setup(changes_path=True) in findings,
    )
    problems = [
        *review.of_the_import(),
        *review.of_the_source(imports),
        *review.of_namesakes(imports),
    ]
    for library in sorted(libraries.intersection(answer.absent)):
        logger.warning("The server will need %s: `%s`.", library, install_command(library))
    for warning in [*answer.warnings, *(p.text for p in problems if not p.fatal)]:
        logger.warning("%s", warning)
    if errors := [problem.text for problem in problems if problem.fatal]:
        raise ArchiveError("\n\n".join(["The handler would fail on a server.", *errors]))


@dataclass(frozen=True)
class _Review:
    folder: Path
    source_folders: list[Path]
    answer: Answer
    # In lower case and without comments; empty if nothing is required.
    requirements: str
    changes_path: bool

    def of_the_import(self) -> Iterator[_Problem]:
        """What happened when the handler was really imported."""
        failure, missing = self.answer.failure, self.answer.missing_module
        if failure is None:
            return
        if missing and (left_out := self._left_out(missing)):
            yield _Problem(str(msgspec.structs.replace(failure, remedy=_add(left_out))), True)
        elif self._requirements_may_mend():
            remedy = (
                "None, if the requirements file settles this. The check could go no further; "
                "install the requirements here to complete it."
            )
            yield _Problem(str(msgspec.structs.replace(failure, remedy=remedy)), False)
        else:
            yield _Problem(str(failure), True)

    def of_the_source(self, imports: list[Import]) -> Iterator[_Problem]:
        """The imports that did not run: inside functions, or after the one that failed."""
        reported = {self.answer.missing_module}
        for found in sorted(imports, key=lambda found: found.optional):
            for module in self._absent_in(found):
                left_out = self._left_out(module)
                # Where a package is absent, so is everything in it.
                subject = module if self._is_own(found.top) else found.top
                if subject in reported or (found.optional and not left_out):
                    continue
                reported.add(subject)
                yield self._describe(found, subject, left_out)

    def of_namesakes(self, imports: list[Import]) -> Iterator[_Problem]:
        """Files left out whose absence an installed module of the same name would cover up."""
        for top in sorted({found.top for found in imports}.difference(self.answer.absent)):
            if (left_out := self._left_out(top)) and left_out.is_file():
                text = (
                    f"{left_out.name} is not in the archive, so `import {top}` gives the installed "
                    f"module of that name. If you meant your own: {_add(left_out)}"
                )
                yield _Problem(text, fatal=False)

    def _absent_in(self, found: Import) -> Iterator[str]:
        if found.top in self.answer.absent:
            if not (self.changes_path and self._is_nested(found.top)):
                yield found.module
        elif self._is_own(found.top):
            if not _holds(self.folder, found.module):
                yield found.module
            # Any other name may be defined in the package itself.
            submodules = (f"{found.module}.{name}" for name in found.names)
            yield from (module for module in submodules if self._left_out(module))

    def _describe(self, found: Import, module: str, left_out: Path | None) -> _Problem:
        if left_out and found.optional:
            summary = f"{module} is not in the archive, so the handler will do without it."
        elif left_out or self._is_own(found.top):
            summary = f"{module} is imported, but is not in the archive."
        else:
            summary = f"{module} is not installed here, so this import will fail if it runs."
        if left_out:
            remedy = _add(left_out)
        elif self._is_own(found.top):
            remedy = "Package it with --extra-files."
        elif self.requirements:
            remedy = "None, if the requirements file provides it."
        else:
            remedy = f"Run `{install_command(module)}` wherever the model is served."
        text = str(Diagnosis(summary, chain=list(found.chain), remedy=remedy))
        return _Problem(text, fatal=bool(left_out) and not found.optional)

    def _left_out(self, module: str) -> Path | None:
        """The module's file or folder among the user's sources, if the archive lacks it."""
        if _holds(self.folder, module):
            return None
        for folder in self.source_folders:
            if _holds(folder, module):
                top = module.partition(".")[0]
                file = module_file(folder, top)
                return file if file and file.parent == folder else folder / top
        return None

    def _is_own(self, top: str) -> bool:
        return _holds(self.folder, top)

    def _is_nested(self, top: str) -> bool:
        return any(f"/{top}.py" in file or f"/{top}/" in file for file in files_in(self.folder))

    def _requirements_may_mend(self) -> bool:
        missing = self.answer.missing_module
        # A requirement's name need not resemble the modules that it, or what it needs, installs.
        if missing and "." not in missing:
            return bool(self.requirements)
        listed = re.findall(r"^\s*([\w.-]+)", self.requirements.replace("_", "-"), re.MULTILINE)
        return any(
            pip_name(top).lower().replace("_", "-") in listed for top in self.answer.suspects
        )


def _holds(folder: Path, module: str) -> bool:
    if module_file(folder, module):
        return True
    # A folder without __init__.py is a package too, unless it only holds data.
    package = folder.joinpath(*module.split("."))
    return package.is_dir() and any(package.rglob("*.py"))


def _add(left_out: Path) -> str:
    path = shlex.quote(os.path.relpath(left_out))
    return f"Add --extra-files {path}" + (" --keep-folders" if left_out.is_dir() else "")


def _read_requirements(folder: Path, manifest: Manifest | None) -> str:
    if not (manifest and manifest.requirements_file):
        return ""
    content = (folder / manifest.requirements_file).read_bytes()
    # Only names matter, and they are ASCII. This drops byte-order marks and reads UTF-16 too.
    text = content.replace(b"\0", b"").decode("ascii", errors="ignore")
    return re.sub(r"(^|\s)#.*", "", text.lower()).strip()
