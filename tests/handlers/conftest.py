import os
import subprocess
import sys

import pytest

from mserve_handlers.context import Context, RequestProcessor
from mserve_handlers.loader import ALIASES


@pytest.fixture
def make_context(tmp_path):
    """A context for a model whose files are in tmp_path, given its manifest's entries."""

    def make(config=None, **model):
        manifest = {"model": {"modelName": "shop", "modelVersion": "2.0", **model}}
        return Context("shop", str(tmp_path), manifest, 8, None, model_yaml_config=config)

    return make


@pytest.fixture(scope="session")
def call():
    """Runs one batch as a worker does. A dict is a whole row, and anything else a body."""

    def run(handle, context, *requests, **headers):
        rows = [row if isinstance(row, dict) else {"body": row} for row in requests]
        context.request_ids = {index: f"id{index}" for index in range(len(rows))}
        context.metrics.request_ids = context.request_ids
        context.request_processor = [
            RequestProcessor({"X-Caller": f"caller{index}", **headers})
            for index in range(len(rows))
        ]
        return handle(rows, context)

    return run


@pytest.fixture
def run_script(tmp_path):
    """Runs Python in a fresh process that can import `ts`, and returns what it prints."""

    def run(source):
        done = subprocess.run(
            [sys.executable, "-c", source],
            cwd=tmp_path,
            env={**os.environ, "PYTHONPATH": str(ALIASES)},
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    return run
