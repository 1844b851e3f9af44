"""What the model's module-level calls need to know about the process that they run in."""

from contextvars import ContextVar
from dataclasses import dataclass, field

from mserve_handlers.context import Context


@dataclass
class Execution:
    """One call of `execute`."""

    context: Context
    # The errors of its calls to other models, each with whether the model has asked about it.
    failed_calls: dict[str, bool] = field(default_factory=dict)


@dataclass
class _Host:
    version_folder: str = ""
    # For the model's own threads, to which no context variable is passed on.
    default: Execution = field(default_factory=lambda: Execution(Context("", "", None, 1, None)))


host = _Host()
executing: ContextVar[Execution] = ContextVar("executing")


def current() -> Execution:
    return executing.get(host.default)


def get_model_dir() -> str:
    return host.version_folder
