"""Opens a model in another process, with a time limit, to learn what only its file can tell."""

import asyncio
import sys
import tempfile
from pathlib import Path

import msgspec

from mserve.errors import InvalidModel
from mserve.models.commands import run_command
from mserve_archiver.imports import Import, follow_imports
from mserve_handlers.triton.config import PYTHON, Manifest
from mserve_handlers.triton.probe_messages import Question, Report

# The probe times itself out, with a stack. This is for one that fails to.
_GRACE_S = 10
_MAX_QUOTED_CHARS = 2000


async def inspect_model(
    folder: Path, manifest: Manifest, timeout_s: float, *, thorough: bool
) -> Report:
    """`thorough` also looks for the modules that are imported inside functions."""
    modules = _imported(manifest.file) if thorough and manifest.config["backend"] == PYTHON else {}
    question = Question(str(folder), manifest, modules, timeout_s)
    with tempfile.TemporaryDirectory(prefix="mserve-probe-") as exchange:
        Path(exchange, "question").write_bytes(msgspec.json.encode(question))
        try:
            async with asyncio.timeout(timeout_s + _GRACE_S):
                probe = (sys.executable, "-P", "-m", "mserve_handlers.triton.probe", exchange)
                code, _, errors = await run_command(*probe)
        except TimeoutError:
            code, errors = 1, "Timeout ("
        if not (answer := Path(exchange, "report")).exists():
            raise InvalidModel(_explain_silence(manifest.file.name, timeout_s, code, errors))
        report = msgspec.json.decode(answer.read_bytes(), type=Report)
    if report.failure:
        raise InvalidModel(str(report.failure))
    return report


def _imported(file: Path) -> dict[str, str]:
    findings = follow_imports(file.parent, [file])
    return {
        found.top: found.chain[-1]
        for found in findings
        if isinstance(found, Import) and not found.optional
        if found.top not in sys.stdlib_module_names
    }


def _explain_silence(file: str, timeout_s: float, code: int, errors: str) -> str:
    if "Timeout (" in errors:
        headline = (
            f"Opening {file} did not finish in {timeout_s:g} s. Move slow work into initialize(), "
            "or raise default_startup_timeout."
        )
    else:
        headline = f"Opening {file} ended Python with exit code {code}."
    lines = (line for line in errors.splitlines() if "<frozen " not in line)
    return "\n".join([headline, "\n".join(lines)[-_MAX_QUOTED_CHARS:]]).strip()
