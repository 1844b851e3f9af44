import io
import json
import re

import pytest
from PIL import Image
from playwright.sync_api import expect

from tests.support.server import eventually

HOSTILE = "<img src=x onerror=alert(1)><b>bold</b>"


def sign_in(page, key):
    page.get_by_label("Management key").fill(key)
    page.get_by_role("button", name="Open").click()


def send(page, button, body):
    page.get_by_label("Text or JSON").fill(json.dumps(body))
    page.get_by_role("button", name=button).click()


@pytest.fixture
def dashboard(page, guarded):
    page.goto(f"{guarded.management.url}/dashboard")
    sign_in(page, guarded.keys["management"])
    expect(page.locator("#name")).to_have_text("echo")
    return page


def test_the_key_opens_the_page_and_is_in_no_url(page, guarded):
    urls = []
    page.on("request", lambda request: urls.append(request.url))
    page.goto(f"{guarded.management.url}/dashboard")
    sign_in(page, guarded.keys["inference"])
    expect(page.locator("#refusal")).to_contain_text("wrong")
    assert "echo" not in page.content()
    sign_in(page, f' "{guarded.keys["management"]}" ')
    expect(page.locator("#health")).to_have_text("1 of 3 failed")
    page.reload()
    expect(page.locator("#workers")).to_contain_text("cpu")
    assert all(url.startswith(guarded.management.url) for url in urls)
    assert guarded.keys["management"] not in "".join([*urls, guarded.log("access_log.log")])
    page.get_by_role("button", name="Forget the key").click()
    expect(page.get_by_label("Management key")).to_be_visible()


def test_the_charts_follow_the_traffic(dashboard, guarded):
    def shown_under_load():
        guarded.predict("echo", data="hello", headers=guarded.auth["inference"])
        shown = dashboard.locator("[data-series]").all_inner_texts()
        return "–" not in shown and shown  # noqa: RUF001

    rate, failed, _, mean, _, _, batch, _, workers = eventually(shown_under_load)
    assert float(rate) > 0 and mean.endswith(" ms") and (failed, batch, workers) == ("0", "1", "1")
    assert dashboard.locator(".chart .blue .line").first.get_attribute("d").startswith("M")


def test_a_failure_shows_its_traceback_and_users_text_stays_text(dashboard):
    dashboard.get_by_role("link", name="faulty").click()
    expect(dashboard.locator("#name")).to_have_text("faulty")
    send(dashboard, "Predict", {"fail": HOSTILE})
    expect(dashboard.locator("#outcome")).to_contain_text("HTTP 503")
    expect(dashboard.locator("#failure-traceback")).to_contain_text(re.compile("handler.py.*line"))
    expect(dashboard.locator("#failure-summary")).to_contain_text(HOSTILE)
    send(dashboard, "Predict", {"reply": HOSTILE})
    expect(dashboard.locator("#answer")).to_have_text(HOSTILE)

    reply = {"target": {"label": HOSTILE}, "words": [HOSTILE, "dull"], "importances": [2, -1]}
    send(dashboard, "Explain", {"reply": reply})
    words = dashboard.locator(".words .word")
    expect(words).to_have_text([HOSTILE, "dull"])
    drawn = words.evaluate_all("all => all.map(w => [w.classList[1], w.style.cssText])")
    assert drawn == [["blue", "--strength: 1.000;"], ["orange", "--strength: 0.500;"]]
    assert dashboard.locator("img[src=x]").count() == 0

    dashboard.get_by_role("link", name="torn").click()
    expect(dashboard.locator("#failure-summary")).to_contain_text("torn.mar")


def test_an_image_s_explanation_is_bright_where_it_matters(dashboard):
    Image.new("RGB", (8, 8), "teal").save(png := io.BytesIO(), "PNG")
    file = {"name": "teal.png", "mimeType": "image/png", "buffer": png.getvalue()}
    dashboard.locator("#file").set_input_files(file)
    dashboard.get_by_role("button", name="Explain").click()
    expect(dashboard.get_by_alt_text("The chosen image")).to_be_visible()
    red_at = "(canvas, at) => canvas.getContext('2d').getImageData(at, at, 1, 1).data[0]"
    heat_map = dashboard.get_by_label("Heat map")
    assert heat_map.evaluate(red_at, 1) > 200 and heat_map.evaluate(red_at, 6) < 50


def test_an_answer_appears_as_it_is_streamed(dashboard, tmp_path):
    gate = tmp_path / "gate"
    send(dashboard, "Predict", {"stream": "one ", "gate": str(gate), "then": {"reply": "two"}})
    expect(dashboard.locator("#answer")).to_have_text("one")
    gate.touch()
    expect(dashboard.locator("#answer")).to_have_text("one two")


def test_a_renewed_key_locks_an_open_page(page, server):
    server.start(flags=("--ncs",))
    keys = json.loads((server.home / "key_file.json").read_text())
    page.goto(f"{server.management.url}/dashboard")
    sign_in(page, keys["management"]["key"])
    expect(page.get_by_text("No models yet")).to_be_visible()
    renewer = {"Authorization": f"Bearer {keys['API']['key']}"}
    assert server.management.get("/token?type=management", headers=renewer).ok
    expect(page.locator("#refusal")).to_contain_text("expired")


def test_the_page_outlives_a_restart_and_needs_no_key_if_the_server_has_none(page, server, handler):
    server.start(server.model("before", handler))
    page.goto(f"{server.management.url}/dashboard")
    expect(page.locator("#name")).to_have_text("before")
    server.stop()
    expect(page.locator("#health")).to_contain_text("No answer")
    server.configure(management_address=server.management.url).start(server.model("after", handler))
    expect(page.locator("#name")).to_have_text("after")
    expect(page.locator("#health")).to_have_text("Healthy")
