"""Explains a worker that ended or stalled without being able to say why."""

import re
import signal
from pathlib import Path

from mserve_handlers.diagnosis import Diagnosis, Recurrence

_FRAME = re.compile(r'^  File "(.+)", line (\d+) in (.+)$', re.MULTILINE)
_LIBRARY_ROOT = re.compile(r".*/(site-packages|dist-packages|python3[\d.]*)/")
_CRASHES = (signal.SIGSEGV, signal.SIGBUS, signal.SIGILL, signal.SIGFPE, signal.SIGABRT)


def location(stacks: str, model_dir: Path) -> str:
    """The innermost line of the model's own code in a faulthandler dump, else of any code."""
    # The thread that crashed, or that took our signal, comes first.
    others, _, current = stacks.partition("Current thread")
    found = _FRAME.findall(current + others)
    frames = [(Path(file), line, name) for file, line, name in found if "<frozen " not in file]
    own = [(p.relative_to(model_dir), *rest) for p, *rest in frames if p.is_relative_to(model_dir)]
    theirs = [(_LIBRARY_ROOT.sub("", str(path)), *rest) for path, *rest in frames]
    return "{}:{} in {}".format(*(own or theirs)[0]) if frames else ""


def death(exit_code: int | None, stacks: str, last_output: str, model_dir: Path) -> Diagnosis:
    if exit_code is None:
        return Diagnosis(
            "The template process that forks this model's workers has ended.",
            remedy="Look for its lines in model_log.log, and for an out-of-memory kill.",
        )
    evidence = stacks + (f"\nIts last output:\n{last_output}" if last_output else "")
    diagnosis = Diagnosis("", location(stacks, model_dir), traceback=evidence.strip())
    if exit_code >= 0:
        diagnosis.summary = f"The worker exited with status {exit_code}."
        diagnosis.remedy = "Look for os._exit() in the handler, or exit() in a native library."
        return diagnosis
    diagnosis.summary = f"The worker was killed by {_signal_name(-exit_code)}."
    if -exit_code == signal.SIGKILL:
        diagnosis.remedy = (
            "Unless someone ran `kill -9`, this is most likely the kernel's out-of-memory killer "
            "(see `dmesg`). Add memory, or lower batchSize or the number of workers."
        )
    elif -exit_code in _CRASHES:
        diagnosis.remedy = "This is a crash in native code that was called from that line."
    return diagnosis


def hung_request(timeout_s: float, stacks: str, model_dir: Path) -> Diagnosis:
    return Diagnosis(
        f"The handler did not answer within its responseTimeout of {timeout_s:g} s.",
        location(stacks, model_dir),
        remedy="If it is only slow, raise responseTimeout in model-config.yaml.",
        traceback=stacks,
    )


def hung_load(timeout_s: float, where: str, stacks: str) -> Diagnosis:
    return Diagnosis(
        f"The model did not load within its startupTimeout of {timeout_s:g} s.",
        where,
        remedy="If it is only slow, raise startupTimeout in model-config.yaml.",
        traceback=stacks,
        recurrence=Recurrence.CERTAIN,  # Another try would mean another such wait.
    )


def _signal_name(number: int) -> str:
    known = number in set(signal.Signals)
    return signal.Signals(number).name if known else f"signal {number}"
