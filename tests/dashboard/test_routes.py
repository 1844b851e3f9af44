import pytest

RUN = "/dashboard/predictions/echo/1.0"


@pytest.mark.parametrize(
    ("method", "path"),
    [("GET", "/status"), ("POST", RUN), ("POST", "/dashboard/explanations/echo/1.0")],
)
def test_all_data_needs_the_management_key(guarded, method, path):
    for headers in ({}, guarded.auth["inference"]):
        reply = guarded.management.request(method, path, headers=headers)
        assert reply.json()["type"] == "InvalidKeyException"
    assert guarded.management.request(method, path, headers=guarded.auth["management"]).ok


def test_the_page_is_public_and_may_load_nothing_from_outside(guarded):
    reply = guarded.management.get("/dashboard/")
    assert reply.url.endswith("/dashboard") and "echo" not in reply.text
    assert "default-src 'none'" in reply.headers["Content-Security-Policy"]
    assert guarded.management.get("/dashboard/static/..%2F__init__.py").status_code == 404


def test_a_handler_never_sees_the_management_key(guarded):
    headers = guarded.auth["management"] | {"X-Shop": "north"}
    seen = [
        guarded.management.post(RUN, headers=headers, json={"header": name}).json()["value"]
        for name in ("X-Shop", "Authorization")
    ]
    assert seen == ["north", None]


def test_another_site_s_page_cannot_run_a_model(guarded):
    headers = guarded.auth["management"] | {"Origin": "https://example.com"}
    assert guarded.management.post(RUN, headers=headers).status_code == 403


def test_only_the_model_asked_for_is_described(guarded):
    reply = guarded.management.get("/status?describe=echo", headers=guarded.auth["management"])
    described = {model["name"]: "description" in model for model in reply.json()["models"]}
    assert described == {"echo": True, "faulty": False, "torn": False}
