import logging
import signal
import textwrap
import zipfile
from pathlib import Path
from types import SimpleNamespace

import pytest

from mserve_archiver.cli import main


@pytest.fixture
def project(tmp_path, monkeypatch):
    """Writes files into an empty working folder, which has a handler.py that echoes."""
    folder = tmp_path / "project"
    folder.mkdir()
    monkeypatch.chdir(folder)

    def write(files):
        for name, content in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            if isinstance(content, str):
                content = textwrap.dedent(content).lstrip("\n").encode()
            (folder / name).write_bytes(content)
        return folder

    write({"handler.py": "def handle(data, context):\n    return data\n"})
    return write


@pytest.fixture
def command(project, capfd, caplog):
    """Runs mserve-archive in the project."""

    def command(*arguments):
        caplog.clear()
        with caplog.at_level(logging.WARNING):
            code = main([str(argument) for argument in arguments])
        out, error = capfd.readouterr()
        return SimpleNamespace(code=code, out=out, error=error, warnings="\n".join(caplog.messages))

    before = {number: signal.getsignal(number) for number in (signal.SIGTERM, signal.SIGHUP)}
    yield command
    for number, handler in before.items():
        signal.signal(number, handler)


@pytest.fixture
def archive(command):
    """Packages store/m.mar. `names` is its members but the manifest, or None if it is absent."""

    def archive(*arguments, handler="handler.py"):
        named = ["--handler", handler] if handler else []
        result = command("--model-name", "m", "--export-path", "store", "-f", *named, *arguments)
        result.names = None
        if Path("store/m.mar").exists():
            with zipfile.ZipFile("store/m.mar") as mar:
                result.names = set(mar.namelist()) - {"MAR-INF/MANIFEST.json"}
        return result

    return archive
