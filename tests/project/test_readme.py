"""The README's commands, run from a built wheel and outside the checkout."""

import re
import site
import subprocess
import sys
import venv
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGES = [
    path
    for path in ROOT.rglob("*.md")
    if not any(p.startswith(".") for p in path.relative_to(ROOT).parts)
]


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """The bin folder of an environment that has the wheel, and our libraries but not our source."""
    home = tmp_path_factory.mktemp("wheel")
    venv.create(home, symlinks=True)
    pip = [sys.executable, "-m", "pip", "--quiet"]
    subprocess.run(
        [*pip, "wheel", "--no-deps", "--no-build-isolation", "-w", home, ROOT], check=True
    )
    (wheel,) = home.glob("*.whl")
    subprocess.run(
        [*pip, "--python", home / "bin/python", "install", "--no-deps", wheel], check=True
    )
    (packages,) = home.glob("lib/*/site-packages")
    (packages / "libraries.pth").write_text("\n".join(site.getsitepackages()))
    return home / "bin"


def test_quick_start_gives_a_prediction(server, installed):
    server.env["PATH"] = f"{installed}:{server.env['PATH']}"
    where = server.run("python", "-c", "import mserve, model_archiver; print(mserve.__file__)")
    assert where.stdout.startswith(str(installed.parent))

    _, quick_start, *_ = re.findall(r"```sh\n(.*?)```", (ROOT / "README.md").read_text(), re.S)
    outputs = []
    try:
        for command in quick_start.replace("\\\n", "").splitlines():
            if server.find():  # Its port is a free one.
                command = command.replace("localhost:8080", server.inference.url)
            outputs.append(done := server.run("sh", "-c", command))
            assert done.returncode == 0, done.stdout + done.stderr
    finally:
        server.run("mserve", "stop")
    assert re.search(r'"label": "POSITIVE",\s+"score": 0.9998', outputs[2].stdout)


def test_the_error_shown_is_the_error_given(server):
    command, shown = re.search(
        r"```text\n\$ (.*?)\n(.*?)```", (ROOT / "README.md").read_text(), re.S
    ).groups()
    (server.home / "my_handler.py").write_text("import helper\n")
    (server.home / "helper.py").touch()
    assert server.run(*command.split()).stderr == shown


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_every_link_leads_somewhere():
    broken = []
    for page in PAGES:
        for file, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
            target = page.parent / file if file else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.relative_to(ROOT)}: {file}#{anchor}")
    assert PAGES and not broken


def test_frontend_imports_nothing_heavy_and_starts_no_thread():
    check = (
        "import sys, threading, mserve.cli.start;"
        "heavy = {'torch', 'numpy', 'transformers', 'grpc'};"
        "print(heavy & set(sys.modules), threading.active_count())"
    )
    assert subprocess.check_output([sys.executable, "-c", check], text=True) == "set() 1\n"
