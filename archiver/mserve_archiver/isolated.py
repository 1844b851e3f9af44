"""Runs checks in other processes: the model's code, and the server's readers of its settings.

Neither can see the files that the model was packaged from.
"""

import contextlib
import json
import logging
import os
import re
import signal
import subprocess
import sys
from collections.abc import Container
from pathlib import Path
from tempfile import TemporaryDirectory

import msgspec

from mserve_archiver.errors import ArchiveError
from mserve_archiver.probe import Answer, Question

logger = logging.getLogger(__name__)

# The probe times itself out, with a stack. This is for one that fails to.
_GRACE_S = 30
_MAX_QUOTED_CHARS = 4000
_MACHINERY = re.compile(r'"<frozen |importlib/__init__|mserve_archiver/|mserve_handlers/loader')


class Verdict(msgspec.Struct):
    """What the server makes of a model's settings or a workflow's spec."""

    warnings: list[str] = []
    fault: str = ""
    # A workflow's nodes that are not models.
    functions: list[str] = []
    warmup_files: list[str] = []


def review_settings(file: Path, name: str, version: str, files: Container[str]) -> None:
    # Some export scripts give a Python file here, which the server leaves to the handler.
    if file.suffix == ".py":
        return
    for sample in _review("model", str(file), name, version).warmup_files:
        if os.path.normpath(sample) not in files:
            raise ArchiveError(
                f"warmupFiles in {file.name} names {sample!r}, which is not in the archive. "
                "Add it with --extra-files."
            )


def review_workflow(spec_file: Path) -> list[str]:
    """Returns the nodes that are not models."""
    return _review("workflow", str(spec_file)).functions


def _review(*arguments: str) -> Verdict:
    command = [sys.executable, "-P", "-m", "mserve.cli.review", *arguments]
    done = subprocess.run(command, env=_environment([Path.cwd()]), capture_output=True)
    if done.returncode != 0:
        cause = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise ArchiveError(f"Cannot check {arguments[1]}: {cause}. --no-check skips this.")
    # Not msgspec's decoder, which refuses the lone surrogates that a path may hold.
    verdict = Verdict(**json.loads(done.stdout))
    for warning in verdict.warnings:
        logger.warning("%s", warning)
    if verdict.fault:
        raise ArchiveError(f"A server would refuse {Path(arguments[1]).name}.\n\n{verdict.fault}")
    return verdict


def run_probe(question: Question, source_folders: list[Path]) -> Answer:
    with TemporaryDirectory(prefix="mserve-check-") as temporary:
        exchange = Path(temporary)
        (exchange / "question").write_bytes(msgspec.json.encode(question))
        with (exchange / "output").open("wb") as output:
            process = subprocess.Popen(
                [sys.executable, "-P", "-B", "-u", "-m", "mserve_archiver.probe", temporary],
                env=_environment(source_folders),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        try:
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(question.timeout_s + _GRACE_S)
        finally:
            # The import may have started processes of its own.
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
        if not (exchange / "answer").exists():
            raise ArchiveError(_explain_silence(question, exchange, process.returncode))
        return msgspec.json.decode((exchange / "answer").read_bytes(), type=Answer)


def run_samples(folder: Path, samples: list[Path], source_folders: list[Path]) -> None:
    """Loads the model and prints its reply to each sample."""
    command = [sys.executable, "-P", "-m", "mserve", "run", "--timeouts", str(folder)]
    files = [str(sample.absolute()) for sample in samples]
    if code := subprocess.run([*command, *files], env=_environment(source_folders)).returncode:
        how = ", as shown above" if code == 1 else f": it {_ending(code)}"
        raise ArchiveError(f"The model failed on --sample{how}, so nothing was written.")


def _environment(source_folders: list[Path]) -> dict[str, str]:
    """A project's folder on PYTHONPATH would supply the very files that were forgotten."""
    hidden = {folder.resolve() for folder in source_folders}
    entries = [
        Path(entry).resolve()
        for entry in os.environ.get("PYTHONPATH", "").split(os.pathsep)
        if entry
    ]
    kept = [str(entry) for entry in entries if entry not in hidden]
    return os.environ | {"PYTHONPATH": os.pathsep.join(kept)}


def _explain_silence(question: Question, exchange: Path, exit_code: int) -> str:
    stack = _tail(exchange / "stack").replace(f"{question.folder}/", "")
    if "Timeout (" in stack:
        headline = (
            f"Importing the handler did not finish in {question.timeout_s:g} s. Move slow work "
            "into initialize(), or raise --check-timeout."
        )
    else:
        headline = f"Importing the handler {_ending(exit_code)}."
    parts = [headline]
    # The main thread, which does the importing, is listed last.
    last_thread = stack.rpartition("(most recent call first)")[2].splitlines()
    frames = [line for line in last_thread if "File " in line and not _MACHINERY.search(line)]
    if frames:
        parts += ["It was at (innermost first):", *frames]
    if output := _tail(exchange / "output")[-_MAX_QUOTED_CHARS:].strip():
        parts += ["It printed:", output]
    return "\n".join(parts)


def _ending(exit_code: int) -> str:
    if exit_code < 0:
        return f"killed Python: {signal.strsignal(-exit_code)}"
    return f"ended Python with exit code {exit_code}"


def _tail(path: Path) -> str:
    if not path.exists():
        return ""
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - (1 << 20)))
        return file.read().decode(errors="replace")
