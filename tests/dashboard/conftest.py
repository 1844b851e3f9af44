import json
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.server import PATIENCE_S

HANDLER = Path(__file__).parents[1] / "operator" / "operated.py"
NO_CALLS_HOME = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]


@pytest.fixture(scope="session")
def handler():
    return HANDLER


@pytest.fixture(scope="module")
def guarded(new_shared_server):
    server = new_shared_server()
    (server.store / "torn.mar").write_text("not an archive")
    models = [server.model("echo", HANDLER), server.model("faulty", HANDLER), "torn.mar"]
    server.start(*models, flags=("--ncs",))
    keys = json.loads((server.home / "key_file.json").read_text())
    server.keys = {role: entry["key"] for role, entry in keys.items()}
    server.auth = {role: {"Authorization": f"Bearer {key}"} for role, key in server.keys.items()}
    return server


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("the dashboard is tested in Chromium, and there is no `chromium` on the PATH")
    expect.set_options(timeout=PATIENCE_S * 1000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=NO_CALLS_HOME)


@pytest.fixture
def page(browser):
    """Fails the test if a script throws, or breaks the page's security policy."""
    page, faults = browser.new_page(), []
    page.on("pageerror", lambda error: faults.append(str(error)))
    page.on("console", lambda line: "Security Policy" in line.text and faults.append(line.text))
    yield page
    page.close()
    assert faults == []
