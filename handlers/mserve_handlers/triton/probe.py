"""The process that opens a model's file to complete its config. It never runs `initialize`."""

import faulthandler
import importlib.util
import os
import sys
from pathlib import Path

import msgspec

from mserve_handlers.diagnosis import diagnose
from mserve_handlers.loader import enter_model_dir
from mserve_handlers.packages import install_command
from mserve_handlers.triton.config import ONNX, PYTHON, Config, Manifest
from mserve_handlers.triton.probe_messages import Question, Report


def _completed(manifest: Manifest) -> Config:
    if manifest.config["backend"] == PYTHON:
        from mserve_handlers.triton.python_file import auto_completed

        return auto_completed(manifest)
    if manifest.config["backend"] == ONNX:
        from mserve_handlers.triton.onnx_graph import completed
        from mserve_handlers.triton.onnx_model import open_session

        return completed(manifest.config, open_session(manifest, None, optimise=False))
    from mserve_handlers.triton.torchscript_model import Script

    Script(manifest, None)
    return manifest.config


def _answer(question: Question) -> bytes:
    folder = Path(question.folder)
    try:
        enter_model_dir(folder)
        config = _completed(question.manifest)
        warnings = [
            f"{place} will fail if it runs. Run `{install_command(module)}`."
            for module, place in question.modules.items()
            if module not in sys.modules and importlib.util.find_spec(module) is None
        ]
        return msgspec.json.encode(Report(config, None, warnings))
    except BaseException as error:
        return msgspec.json.encode(Report({}, diagnose(error, folder)))


def main(exchange: Path) -> None:
    question = msgspec.json.decode((exchange / "question").read_bytes(), type=Question)
    faulthandler.enable()
    faulthandler.dump_traceback_later(question.timeout_s, exit=True)
    (exchange / "report").write_bytes(_answer(question))
    os._exit(0)  # Threads that the model started would hold up an ordinary exit.


if __name__ == "__main__":
    main(Path(sys.argv.pop()))
