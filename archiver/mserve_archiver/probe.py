"""The process that imports a handler as a worker would. It never calls the handler."""

import faulthandler
import importlib.util
import logging
import os
import runpy
import sys
from logging.handlers import BufferingHandler
from pathlib import Path

import msgspec

from mserve_handlers.diagnosis import Diagnosis, diagnose, first_failure
from mserve_handlers.loader import enter_model_dir, find_entry_point


class Question(msgspec.Struct):
    folder: str
    entry_points: list[str]
    model_file: str | None
    # Top-level modules to look for, without importing them.
    modules: list[str]
    timeout_s: float


class Answer(msgspec.Struct):
    # What the loader had to say about an entry point that works all the same.
    warnings: list[str] = []
    absent: list[str] = []
    failure: Diagnosis | None = None
    # The module whose absence is the failure.
    missing_module: str = ""
    # Installed packages that may be to blame.
    suspects: list[str] = []


def answer(question: Question) -> Answer:
    folder = Path(question.folder)
    result = Answer()
    logged = BufferingHandler(capacity=1000)
    logging.getLogger("mserve_handlers.entry_point").addHandler(logged)
    enter_model_dir(folder)
    try:
        entry_points = [find_entry_point(spec, folder) for spec in question.entry_points]
        if question.model_file and all(map(_imports_model_file, entry_points)):
            runpy.run_path(
                str(folder / question.model_file), run_name=Path(question.model_file).stem
            )
    except BaseException as error:
        failure = first_failure(error, folder)
        result.failure = diagnose(error, folder)
        if isinstance(failure.error, ModuleNotFoundError):
            result.missing_module = failure.module
        suspects = (failure.module.partition(".")[0], failure.broken_library)
        result.suspects = list(filter(None, suspects))
    result.warnings = [record.getMessage() for record in logged.buffer]
    # After the import, as the handler may have added to the path.
    result.absent = [
        module
        for module in question.modules
        if module not in sys.modules and importlib.util.find_spec(module) is None
    ]
    return result


def _imports_model_file(entry_point: object) -> bool:
    """A handler with its own `initialize` may use the model file for something else."""
    initialize = getattr(entry_point, "initialize", None)
    return getattr(initialize, "__module__", "").startswith("mserve_handlers.")


def main(exchange: Path) -> None:
    question = msgspec.json.decode((exchange / "question").read_bytes(), type=Question)
    with (exchange / "stack").open("w") as stack:
        faulthandler.enable(stack)
        faulthandler.dump_traceback_later(question.timeout_s, exit=True, file=stack)
        (exchange / "answer").write_bytes(msgspec.json.encode(answer(question)))
        # Threads that the handler started would hold up an ordinary exit.
        os._exit(0)


if __name__ == "__main__":
    main(Path(sys.argv.pop()))
