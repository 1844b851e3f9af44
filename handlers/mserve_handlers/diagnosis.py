"""Turns an exception from a handler into its cause, its place and its remedy."""

import socket
import sys
import traceback
from enum import Enum
from pathlib import Path
from traceback import FrameSummary
from types import FrameType

import msgspec

from mserve_handlers.errors import HandlerError
from mserve_handlers.remedies import Failure, remedy_for

_MAX_SUMMARY_CHARS = 2000
_MAX_TRACEBACK_CHARS = 20_000
_MAX_CHAIN_LINKS = 30
_LOADER = str(Path(__file__).with_name("loader.py"))
# HTTP clients have their own hierarchies, and importing them to ask would be slow.
_PASSING_NAMES = {"ConnectionError", "ConnectError", "Timeout", "TimeoutException"}


class Recurrence(Enum):
    """Whether another attempt would fail in the same way."""

    CERTAIN = "certain"
    UNKNOWN = "unknown"
    PASSING = "passing"


class Diagnosis(msgspec.Struct):
    summary: str
    location: str = ""
    # For an error during imports, the statements that led to it, the handler's first.
    chain: list[str] = []
    remedy: str = ""
    traceback: str = ""
    recurrence: Recurrence = Recurrence.UNKNOWN

    def __str__(self) -> str:
        lines = [self.summary]
        if self.location:
            lines.append(f"  at {self.location}")
        if self.chain:
            lines += ["  reached through:", *(f"    {link}" for link in self.chain)]
        if self.remedy:
            lines.append(f"  Fix: {self.remedy}")
        return "\n".join(lines)


def diagnose(error: BaseException, model_dir: Path) -> Diagnosis:
    """Never raises: if the error resists study, the fields found by then are returned."""
    diagnosis = Diagnosis(type(error).__name__)
    try:
        full = "".join(traceback.format_exception(error))
        diagnosis.traceback = _shorten(full, _MAX_TRACEBACK_CHARS)
        failure = first_failure(error, model_dir)
        diagnosis.summary = _summary(failure.error)
        diagnosis.location = _location(failure)
        diagnosis.chain = _import_chain(failure)
        diagnosis.recurrence = _recurrence(failure)
        diagnosis.remedy = _shorten(remedy_for(failure), _MAX_SUMMARY_CHARS)
    except Exception:
        pass
    return diagnosis


def _summary(error: BaseException) -> str:
    message = (error.msg if isinstance(error, SyntaxError) else str(error)).strip()
    name = type(error).__name__
    return _shorten(f"{name}: {message}" if message else name, _MAX_SUMMARY_CHARS)


def _shorten(text: str, limit: int) -> str:
    if len(text) > limit:
        text = f"{text[: limit // 2]} [...] {text[-limit // 2 :]}"
    # A lone surrogate, as in an undecodable file name, could not be sent or logged.
    return text.encode(errors="backslashreplace").decode()


def first_failure(error: BaseException, model_dir: Path) -> Failure:
    """Looks through errors that only re-wrap a failed import, and joins their stacks."""
    stack = list(traceback.walk_tb(error.__traceback__))
    seen = {id(error)}
    while (inner := _wrapped_import_failure(error)) and id(inner) not in seen:
        seen.add(id(inner))
        inner_stack = list(traceback.walk_tb(inner.__traceback__))
        stack = _frames_above(inner_stack[0][0], stack) + inner_stack
        error = inner
    frames = traceback.StackSummary.extract(iter(stack))
    if isinstance(error, SyntaxError) and error.filename:
        frames.append(FrameSummary(error.filename, error.lineno, "<module>", line=error.text))
    shown = [frame for frame in frames if not _is_machinery(frame.filename)]
    return Failure(error, shown, model_dir.resolve())


def _wrapped_import_failure(error: BaseException) -> BaseException | None:
    inner = error.__cause__ or error.__context__
    if isinstance(error, HandlerError) or inner is None or inner.__traceback__ is None:
        return None
    # After `except ImportError: import other`, it is the second import that counts.
    raised_at = traceback.extract_tb(error.__traceback__, limit=-1)
    on_purpose = any((frame.line or "").startswith(("raise", "sys.exit")) for frame in raised_at)
    if not (error.__cause__ or on_purpose):
        return None
    below = traceback.extract_tb(inner.__traceback__)[1:]
    importing = isinstance(inner, ImportError) or any(f.name == "<module>" for f in below)
    return inner if importing else None


def _frames_above(
    catcher: FrameType, stack: list[tuple[FrameType, int]]
) -> list[tuple[FrameType, int]]:
    depth = next((i for i, (frame, _) in enumerate(stack) if frame is catcher), len(stack))
    return stack[:depth]


def _is_machinery(file: str) -> bool:
    return file.startswith("<frozen ") or file.endswith("importlib/__init__.py") or file == _LOADER


def _location(failure: Failure) -> str:
    own = [frame for frame in failure.frames if failure.is_own(frame.filename)]
    # Where mserve raised its own explanation is of no use to the reader.
    frames = own or ([] if isinstance(failure.error, HandlerError) else failure.frames)
    return f"{_place(frames[-1], failure)} in {frames[-1].name}" if frames else ""


def _import_chain(failure: Failure) -> list[str]:
    if not failure.during_import:
        return []
    frames = failure.frames
    links = [
        f"{_place(frame, failure)}: {(frame.line or '')[:200]}"
        for frame, called in zip(frames, [*frames[1:], None], strict=True)
        if called is None
        or failure.is_own(frame.filename)
        or (frame.line or "").startswith(("import ", "from "))
    ]
    if len(links) > _MAX_CHAIN_LINKS:
        links[_MAX_CHAIN_LINKS // 2 : -_MAX_CHAIN_LINKS // 2] = ["..."]
    return links


def _place(frame: FrameSummary, failure: Failure) -> str:
    """The file as the user knows it: from the model's folder, or from its package's."""
    file = Path(frame.filename)
    if failure.is_own(frame.filename):
        file = file.resolve().relative_to(failure.model_dir)
    elif roots := [root for root in sys.path if root and file.is_relative_to(root)]:
        file = file.relative_to(max(roots, key=len))
    return f"{file}:{frame.lineno}"


def _recurrence(failure: Failure) -> Recurrence:
    error = failure.error
    if isinstance(error, HandlerError | ImportError | SyntaxError):
        return Recurrence.CERTAIN
    if _is_passing(error):
        return Recurrence.PASSING
    if (
        isinstance(error, NameError | IsADirectoryError | NotADirectoryError)
        or failure.missing_file
        or failure.broken_library
        or failure.is_about_weights
    ):
        return Recurrence.CERTAIN
    return Recurrence.UNKNOWN


def _is_passing(error: BaseException | None) -> bool:
    # Clients wrap network errors in their own, a few layers deep.
    for _ in range(10):
        if error is None:
            break
        names = {cls.__name__ for cls in type(error).__mro__}
        if isinstance(error, TimeoutError | socket.gaierror) or names & _PASSING_NAMES:
            return True
        error = error.__cause__ or error.__context__
    return False
