import contextlib
import os
import pty
import subprocess
from pathlib import Path

import pytest

from tests.support.server import PATIENCE_S

HANDLER = Path(__file__).with_name("operated.py")


@pytest.fixture(scope="session")
def handler():
    return HANDLER


@pytest.fixture(scope="module")
def guarded(new_shared_server):
    """A server that needs its keys, as it does by default."""
    server = new_shared_server()
    models = [server.model(name, HANDLER) for name in ("echo", "echo_two")]
    return server.start(*models, flags=("--ncs", "--enable-model-api"))


@pytest.fixture
def on_terminal():
    """Runs mserve with a colour terminal for its output, and gives all that reached it."""

    def run(server, *words):
        screen, terminal = pty.openpty()
        env = server.env | {"TERM": "xterm", "COLORTERM": "truecolor", "COLUMNS": "120"}
        env.pop("NO_COLOR", None)
        streams = {"stdin": terminal, "stdout": terminal, "stderr": terminal}
        process = subprocess.Popen(["mserve", *words], cwd=server.home, env=env, **streams)
        os.close(terminal)
        shown = b""
        with contextlib.suppress(OSError):  # How Linux says that the other side has closed.
            while part := os.read(screen, 65536):
                shown += part
        os.close(screen)
        process.wait(PATIENCE_S)
        return shown.decode()

    return run


@pytest.fixture
def spawn():
    """Starts mserve with pipes for its output, and ends it after the test."""
    with contextlib.ExitStack() as stack:

        def start(server, *words):
            pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
            process = subprocess.Popen(["mserve", *words], cwd=server.home, env=server.env, **pipes)
            stack.enter_context(process)
            stack.callback(process.kill)
            return process

        yield start
