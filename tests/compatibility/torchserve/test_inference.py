"""How requests reach a handler, and how its answers reach the client."""

import io

import pytest
import torch

BLOB = bytes(range(256))


@pytest.mark.parametrize(
    "content_type, body, expected",
    [
        ("application/json", b'{"a": [1, 2.5, null]}', ["dict", {"a": [1, 2.5, None]}]),
        ("application/json; charset=utf-8", '["é"]'.encode(), ["list", ["é"]]),
        ("text/plain", "naïve ✓".encode(), ["str", "naïve ✓"]),
        ("text/csv", b"1,2\r\n3,4\r\n", ["str", "1,2\r\n3,4\r\n"]),
        ("application/octet-stream", BLOB, ["bytearray", BLOB.decode("latin-1")]),
        (None, b'{"a": 1}', ["bytearray", '{"a": 1}']),
    ],
    ids=["json", "json-charset", "text", "csv", "binary", "untyped"],
)
def test_body_is_decoded_by_content_type(server, content_type, body, expected):
    reply = server.predict("probe", data=body, headers={"Content-Type": content_type})
    assert reply.json()["row"] == {"body": expected}


def test_multipart_parts_are_decoded_one_by_one(server):
    reply = server.predict(
        "probe",
        data={"top_k": "3"},
        files={
            "data": ("cat.jpg", BLOB, "image/jpeg"),
            "caption": ("c.txt", b"a cat", "text/plain"),
            "options": ("o.json", b'{"crop": true}', "application/json"),
        },
    )
    assert reply.json()["row"] == {
        "top_k": ["bytearray", "3"],
        "data": ["bytearray", BLOB.decode("latin-1")],
        "caption": ["str", "a cat"],
        "options": ["dict", {"crop": True}],
    }


def test_form_fields_arrive_as_bytearrays(server):
    row = server.predict("probe", data={"data": "a b&c", "lang": "en"}).json()["row"]
    assert row == {"data": ["bytearray", "a b&c"], "lang": ["bytearray", "en"]}


def test_put_and_get_also_predict(server):
    upload = server.inference.put("/predictions/probe", data=iter([b"chun", b"ked"]))
    assert upload.json()["row"] == {"body": ["bytearray", "chunked"]}
    assert server.inference.get("/predictions/probe").json()["row"] == {"body": ["bytearray", ""]}


@pytest.mark.parametrize(
    "value",
    [{"label": "é", "scores": [0.5, 1], "ok": True}, [[1, 2], []], 0.125, None],
    ids=["dict", "list", "number", "none"],
)
def test_plain_values_come_back_as_json(server, value):
    reply = server.predict("replies", json={"do": "echo", "value": value})
    assert (reply.status_code, reply.json()) == (200, value)


def test_str_comes_back_as_unquoted_utf8(server):
    reply = server.predict("replies", json={"do": "echo", "value": 'say "é"'})
    assert reply.content == 'say "é"'.encode()


def test_bytes_come_back_untouched_with_the_handlers_content_type(server):
    reply = server.predict("replies", json={"do": "binary"})
    assert (reply.content, reply.headers["Content-Type"]) == (BLOB, "image/png")


def test_tensor_comes_back_in_torch_save_format(server):
    tensor = torch.load(io.BytesIO(server.predict("replies", json={"do": "tensor"}).content))
    assert (tensor.dtype, tensor.tolist()) == (torch.float16, [[0, 1, 2], [3, 4, 5]])


def test_handler_sets_status_and_headers_for_one_request_only(server):
    reply = server.predict("replies", json={"do": "status", "code": 422, "tag": "t1"})
    assert (reply.status_code, reply.headers["X-Tag"], reply.json()["tag"]) == (422, "t1", "t1")
    after = server.predict("replies", json={"do": "state"})
    assert after.status_code == 200 and "X-Tag" not in after.headers


def test_prediction_exception_carries_the_handlers_code_and_message(server):
    reply = server.predict(
        "replies", json={"do": "refuse", "code": 400, "message": "age is missing"}
    )
    assert reply.status_code == reply.json()["code"] == 400
    assert "age is missing" in reply.json()["message"]


@pytest.mark.parametrize("mistake", ["crash", "too_many"])
def test_handler_mistake_is_a_503_and_the_worker_lives_on(server, mistake):
    before = server.predict("replies", json={"do": "state"}).json()["served"]
    reply = server.predict("replies", json={"do": mistake})
    assert reply.status_code == reply.json()["code"] == 503
    assert server.predict("replies", json={"do": "state"}).json()["served"] > before


def test_unknown_model_or_version_is_a_json_404(server):
    for target in ("nobody", "probe/9.9"):
        reply = server.predict(target)
        assert reply.status_code == reply.json()["code"] == 404
        assert reply.headers["Content-Type"].startswith("application/json")
        assert isinstance(reply.json()["type"], str) and isinstance(reply.json()["message"], str)


def test_five_megabytes_pass_both_ways_by_default(server):
    text = "0123456789" * 500_000
    intact = server.predict("replies", json={"do": "echo", "value": text}).text == text
    assert intact


def test_ping(server):
    reply = server.inference.get("/ping")
    assert (reply.status_code, reply.json()["status"]) == (200, "Healthy")


def test_sagemaker_routes(server):
    for path in ("/models/probe/invoke", "/invocations?model_name=probe"):
        assert server.inference.post(path, json=[1]).json()["row"]["body"] == ["list", [1]]
