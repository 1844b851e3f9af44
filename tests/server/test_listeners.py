"""Addresses, TLS and keys."""

import json
import socket

import pytest
import requests
from openapi_spec_validator import validate

from tests.support.server import eventually

WITH_KEYS = ("--ncs",)


def bearer(key):
    return {"Authorization": f"Bearer {key}"}


def test_probes_need_no_key_and_refusals_say_what_to_do(server, puppet):
    server.configure(token_expiration_min=0.0001).start(puppet(), flags=WITH_KEYS)
    keys = json.loads((server.home / "key_file.json").read_text())
    assert server.inference.get("/ping").ok
    assert server.inference.get("/v1/models/m").json() == {"name": "m", "ready": True}
    assert "inference key from key_file.json" in server.predict("m").text
    expired = bearer(keys["inference"]["key"])
    eventually(lambda: "GET /token?type=inference" in server.predict("m", headers=expired).text)
    server.stop()
    assert not (server.home / "key_file.json").exists()


def test_supplied_keys_work_on_one_shared_port_and_stay_secret(server, puppet):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"http://127.0.0.1:{probe.getsockname()[1]}"
    inference, management = "i" * 20, "m" * 20
    server.env |= {"MSERVE_INFERENCE_KEY": inference, "MSERVE_MANAGEMENT_KEY": management}
    server.configure(inference_address=address, management_address=address)
    server.start(puppet("tokenizer"), flags=WITH_KEYS)
    ask = {"do": "environment", "name": "MSERVE_MANAGEMENT_KEY"}
    assert server.predict("tokenizer", json=ask, headers=bearer(inference)).json() == {
        "value": None
    }
    assert server.inference.get("/models/tokenizer", headers=bearer(management)).ok
    assert not server.inference.get("/models/tokenizer", headers=bearer(inference)).ok
    assert not (server.home / "key_file.json").exists()


def test_unix_socket(server, puppet):
    path = server.tmp / "s"
    server.configure(inference_address=f"unix:{path}").start(puppet())
    with socket.socket(socket.AF_UNIX) as sock:
        sock.connect(str(path))
        sock.sendall(b"GET /ping HTTP/1.0\r\n\r\n")
        assert b"Healthy" in sock.makefile("rb").read()
    assert "already in use" in server.run("mserve", "start", "--ncs").stdout
    server.stop()
    assert not path.exists()


@pytest.mark.parametrize("form", ["pem", "keystore"])
def test_tls_with_the_operators_certificate(server, puppet, form):
    make = "openssl req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out cert.pem -subj /CN=t"
    server.run(*make.split(), "-addext", "subjectAltName=IP:127.0.0.1", check=True)
    pack = "openssl pkcs12 -export -inkey key.pem -in cert.pem -out all.p12 -passout pass:changeit"
    server.run(*pack.split(), check=True)
    files = {"private_key_file": "key.pem", "certificate_file": "cert.pem"}
    files = files if form == "pem" else {"keystore": "all.p12"}
    server.configure(inference_address="https://127.0.0.1:0", **files).start(puppet())
    assert server.predict("m", json={}, verify=server.home / "cert.pem").ok


@pytest.mark.filterwarnings("ignore:Unverified HTTPS")
def test_tls_signs_for_itself_when_given_nothing(server):
    server.configure(inference_address="https://127.0.0.1:0").start()
    assert server.inference.get("/ping", verify=False).ok
    with pytest.raises(requests.exceptions.SSLError):
        server.inference.get("/ping")


def test_each_listener_describes_its_own_routes(server):
    server.start()
    inference = server.inference.request("OPTIONS", "/").json()
    management = server.management.get("/api-description").json()
    validate(inference)
    validate(management)
    assert "/predictions/{model}" in inference["paths"] and "/models" not in inference["paths"]
    assert {"get", "post"} == set(management["paths"]["/models"])
    assert server.inference.get("/").status_code == 405
    assert server.inference.get("/nothing").status_code == 404


def test_openais_client_retrieves_a_model(server, puppet):
    from openai import OpenAI

    client = OpenAI(base_url=f"{server.start(puppet()).inference.url}/v1", api_key="unused")
    assert client.models.retrieve("m").id == "m"
