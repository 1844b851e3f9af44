import json
import os
import subprocess
import sys
import textwrap
from types import SimpleNamespace

import pytest

# The loader changes the whole process, so each case gets its own, started as a worker is.
DRIVER = """
import json, sys
from pathlib import Path
import msgspec
from mserve_handlers.context import Context
from mserve_handlers.diagnosis import diagnose
from mserve_handlers.loader import enter_model_dir, load_handler

folder = Path(sys.argv[1])
context = Context("model", str(folder), None, 1, None)
enter_model_dir(folder)
try:
    loaded = load_handler(sys.argv[2], context)
    outcome = {"reply": loaded.handle([{}], context), "raw_bodies": loaded.raw_bodies}
except BaseException as error:
    diagnosis = diagnose(error, folder)
    outcome = {**msgspec.to_builtins(diagnosis), "reply": None, "text": str(diagnosis)}
print(json.dumps(outcome))
"""


def write(folder, files):
    folder.mkdir(exist_ok=True)
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(textwrap.dedent(text).lstrip("\n"))


@pytest.fixture
def load(tmp_path):
    """Loads a handler from `files` and calls it once, with `installed` as further packages."""

    def load(files, spec="handler.py", installed=None):
        write(tmp_path / "model", files)
        write(tmp_path / "site", installed or {})
        done = subprocess.run(
            [sys.executable, "-P", "-c", DRIVER, tmp_path / "model", spec],
            env=os.environ | {"PYTHONPATH": str(tmp_path / "site")},
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stderr
        return SimpleNamespace(**json.loads(done.stdout.splitlines()[-1]), log=done.stderr)

    return load
