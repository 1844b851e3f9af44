"""`mserve check`: opens every model as start-up would, but runs no `initialize`."""

import argparse
import asyncio
import logging
import os
import textwrap
from dataclasses import dataclass, field
from pathlib import Path

from mserve.cli.outcome import scratch_folder
from mserve.config.load import load_settings
from mserve.config.settings import Settings
from mserve.errors import InvalidModel, ModelNotFound, ServeError
from mserve.logs import printable
from mserve.models.manager import Manager
from mserve.models.plan import Plan, plan_source
from mserve.models.sources import ARCHIVE_SUFFIXES, Origin, Source, Sources
from mserve.models.startup import models_in
from mserve.models.triton.layout import is_model_folder
from mserve.models.triton.signature import step_fault
from mserve_archiver.check import check_imports
from mserve_archiver.errors import ArchiveError
from mserve_handlers.triton.config import Config, steps_of, version_of

_SIGNS_OF_A_MODEL = ("*handler*.py", "model[-_]config.yaml", "config.json", "modules.json")


@dataclass
class _Finding:
    name: str
    plans: list[Plan] = field(default_factory=list)  # One for each version, the default first.
    fault: str = ""


def main(arguments: argparse.Namespace) -> int:
    logging.basicConfig(format="warning: %(message)s")
    settings = load_settings({}, arguments.ts_config, use_saved_state=False).settings
    place: Path = arguments.repository.absolute()
    if not place.exists():
        raise ModelNotFound(f"There is no {arguments.repository}.")
    paths = [place] if _is_one_model(place) else models_in(place, settings)
    if not paths:
        raise ModelNotFound(f"There are no archives or folders in {arguments.repository}.")
    with scratch_folder("check") as scratch:
        findings = asyncio.run(_check_all(paths, settings, Sources(settings, scratch)))
    for finding in findings:
        _show(finding)
    failed = sum(bool(finding.fault) for finding in findings)
    print(f"\n{failed or 'None'} of {len(findings)} would fail to load.")
    return 1 if failed else 0


def _is_one_model(place: Path) -> bool:
    if place.is_file() or is_model_folder(place) or (place / "MAR-INF").is_dir():
        return True
    # A handler's folder or a Hugging Face model, unless archives make it a store too.
    return any(any(place.glob(sign)) for sign in _SIGNS_OF_A_MODEL) and not any(
        path.name.lower().endswith(ARCHIVE_SUFFIXES)
        for path in place.iterdir()
        if path.suffix != ".model"  # SentencePiece's vocabularies are named so too.
    )


async def _check_all(paths: list[Path], settings: Settings, sources: Sources) -> list[_Finding]:
    turns = asyncio.Semaphore(min(4, os.cpu_count() or 1))  # Each may hold a model in memory.

    async def check(path: Path) -> _Finding:
        finding = _Finding(path.name)
        async with turns:
            try:
                source = await sources.open(str(path), Origin.OPERATOR, None)
                finding.plans = await _plans(source, settings)
            except (ServeError, ArchiveError, OSError) as error:
                finding.fault = str(error)
        return finding

    findings: dict[str, _Finding] = {}
    while paths:
        found = await asyncio.gather(*map(check, paths))
        findings |= {finding.name: finding for finding in found}
        steps = {step for finding in found for plan in finding.plans for step in plan.steps}
        paths = [paths[0].parent / step for step in sorted(steps - findings.keys())]
        paths = list(filter(Path.exists, paths))
    faults = {name: _ensemble_fault(finding, findings, ()) for name, finding in findings.items()}
    for name, finding in findings.items():
        finding.fault = faults[name]
    return list(findings.values())


async def _plans(source: Source, settings: Settings) -> list[Plan]:
    if source.is_triton:
        return [
            await plan_source(source, settings, None, {}, version, thorough=True)
            for version in await Manager.versions_of(source)
        ]
    try:
        plan = await plan_source(source, settings, None, {})
        timeout_s = plan.resolved.settings.startup_timeout_s
        await asyncio.to_thread(check_imports, source.folder, [plan.load.handler], [], timeout_s)
    finally:
        await source.close()
    return [plan]


def _ensemble_fault(
    finding: _Finding, findings: dict[str, _Finding], above: tuple[str, ...]
) -> str:
    """The model's own fault or, for an ensemble, the first in how it uses its steps."""
    signature = finding.plans[0].tensors if finding.plans else None
    if finding.fault or signature is None:
        return finding.fault
    path = (*above, finding.name)
    if finding.name in above:
        return f"The ensembles form a cycle: {' -> '.join(path)}."
    try:
        callees = [_callee(step, findings, path) for step in steps_of(signature.config)]
    except InvalidModel as error:
        return str(error)
    return step_fault(signature, [callee.tensors for callee in callees])


def _callee(step: Config, findings: dict[str, _Finding], path: tuple[str, ...]) -> Plan:
    name, version = step["model_name"], version_of(step)
    if name not in findings:
        raise InvalidModel(f"Its step {name} is not in the repository.")
    if fault := _ensemble_fault(findings[name], findings, path):
        raise InvalidModel(f"Its step {name} cannot run. {fault}")
    for plan in findings[name].plans:
        if version in (None, plan.load.version):
            return plan
    raise InvalidModel(
        f"It needs version {version} of {name}, which the version_policy leaves out."
    )


def _show(finding: _Finding) -> None:
    versions = ", ".join(plan.load.version for plan in finding.plans)
    verdict = "FAILS" if finding.fault else "ok"
    print(printable(f"{verdict:6}{finding.name}{f' ({versions})' if versions else ''}"))
    warnings = {f"warning: {w}": None for plan in finding.plans for w in plan.resolved.warnings}
    for line in "\n".join([finding.fault, *warnings]).strip().splitlines():
        print(textwrap.indent(printable(line), " " * 8))
