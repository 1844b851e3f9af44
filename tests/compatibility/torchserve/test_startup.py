"""config.properties, token auth, snapshots and envelopes: each needs a server of its own."""

import base64
import json
from concurrent.futures import ThreadPoolExecutor

import pytest

PROPERTIES = r"""
# The spellings that a Java properties file allows.
! this is a comment too
load_models = replies.mar
max_request_size : 4096
enable_envvars_config=true
job_queue_size=50
cors_allowed_origin=$$SHOP_ORIGIN$$
cors_allowed_methods=GET, POST
vmargs=-Xmx512m
number_of_netty_threads=2
models={\
  "replies": {\
    "1.0": {\
        "defaultVersion": true,\
        "marName": "replies.mar",\
        "minWorkers": 1,\
        "maxWorkers": 1,\
        "batchSize": 2,\
        "maxBatchDelay": 15,\
        "responseTimeout": 77\
    }\
  }\
}
"""


@pytest.fixture(scope="class")
def site(lab):
    lab.archive("replies", "replies.py")
    site = lab.serve(
        PROPERTIES,
        flags=["--ncs", "--disable-token-auth"],
        env={"TS_JOB_QUEUE_SIZE": "2", "SHOP_ORIGIN": "https://shop.example"},
    )
    site.wait_ready("replies")
    return site


class TestConfigProperties:
    def test_load_models_and_the_models_block(self, site):
        assert (
            site.describe("replies").items()
            >= {
                "batchSize": 2,
                "maxBatchDelay": 15,
                "responseTimeout": 77,
                "loadedAtStartup": True,
            }.items()
        )

    def test_ts_variable_overrides_the_file(self, site):
        assert site.describe("replies")["jobQueueStatus"]["remainingCapacity"] == 2

    def test_cors_headers_with_a_value_from_the_environment(self, site):
        reply = site.inference.get("/ping", headers={"Origin": "https://shop.example"})
        assert reply.headers["Access-Control-Allow-Origin"] == "https://shop.example"

    def test_oversized_request_is_a_413(self, site):
        assert site.predict("replies", json={"do": "echo", "value": "x" * 5000}).status_code == 413
        assert site.predict("replies", json={"do": "echo", "value": "x" * 3000}).status_code == 200

    def test_full_queue_is_a_503_and_queued_requests_are_served(self, lab, site):
        folder = lab.folder()
        hold = {"do": "hold", "entered": str(folder / "entered"), "gate": str(folder / "gate")}
        with ThreadPoolExecutor(3) as pool:
            calls = [pool.submit(site.predict, "replies", json=hold)]
            lab.eventually((folder / "entered").exists, 15)
            calls += [pool.submit(site.predict, "replies", json={"do": "state"}) for _ in range(2)]
            lab.eventually(
                lambda: site.describe("replies")["jobQueueStatus"]["pendingRequests"] == 2, 15
            )
            refused = site.predict("replies", json={"do": "state"})
            (folder / "gate").touch()
        assert refused.status_code == refused.json()["code"] == 503
        assert [call.result().status_code for call in calls] == [200] * 3

    def test_invocations_goes_to_the_only_model(self, site):
        assert site.inference.post("/invocations", json={"do": "echo", "value": "hi"}).text == "hi"

    def test_model_api_is_off_by_default_but_scaling_is_not(self, site):
        assert site.management.post("/models?url=replies.mar&model_name=two").status_code == 405
        assert site.management.delete("/models/replies").status_code == 405
        assert site.management.put("/models/replies?min_worker=1").status_code == 202


@pytest.fixture(scope="class")
def locked(lab):
    site = lab.serve(models=[lab.archive("guarded", "version:tell")], flags=["--ncs"])
    site.keys = lambda: json.loads((site.home / "key_file.json").read_text())
    site.key = lambda kind: site.keys()[kind]["key"]
    lab.eventually((site.home / "key_file.json").exists, 15)
    site.wait_ready("guarded", token=site.key("management"))
    return site


class TestTokenAuth:
    REFUSED = (400, 401, 403)  # TorchServe says 400

    def test_key_file_is_private_and_has_three_keys(self, locked):
        assert (locked.home / "key_file.json").stat().st_mode & 0o077 == 0
        assert len({locked.key(kind) for kind in ("inference", "management", "API")}) == 3
        assert "expiration time" in locked.keys()["inference"]

    def test_each_api_takes_only_its_own_key(self, locked):
        inference, management = locked.key("inference"), locked.key("management")
        assert locked.predict("guarded", token=inference).text == "1.0"
        assert locked.management.get("/models", token=management).status_code == 200
        for token in (None, "wrong", management):
            assert locked.predict("guarded", token=token).status_code in self.REFUSED
        for token in (None, "wrong", inference):
            assert locked.management.get("/models", token=token).status_code in self.REFUSED
        assert locked.metrics.get("/metrics").status_code == 200

    def test_api_key_rotates_one_key(self, locked):
        old, management = locked.key("inference"), locked.key("management")
        assert locked.management.get("/token?type=inference", token=old).status_code in self.REFUSED
        assert (
            locked.management.get("/token?type=inference", token=locked.key("API")).status_code
            == 200
        )
        assert locked.predict("guarded", token=old).status_code in self.REFUSED
        assert locked.predict("guarded", token=locked.key("inference")).status_code == 200
        assert locked.key("management") == management


def test_stop_then_start_restores_models_from_the_snapshot(lab):
    flags = ["--disable-token-auth", "--enable-model-api"]
    site = lab.serve(flags=flags)
    site.register(
        lab.archive("durable", "version:tell"), model_name="kept", batch_size=3, max_batch_delay=7
    )
    assert site.stop().returncode == 0
    assert not site.management.listening()

    site.start(flags=flags, config=False)
    site.wait_ready("kept")
    assert site.describe("kept").items() >= {"batchSize": 3, "maxBatchDelay": 7}.items()
    assert site.predict("kept").text == "1.0"


def enveloped(lab, envelope):
    site = lab.serve(
        f"service_envelope={envelope}\n", models=[lab.archive("doubler", "doubler.py")]
    )
    site.wait_ready("doubler")
    return site


def test_json_envelope_unwraps_instances_and_base64(lab):
    site = enveloped(lab, "json")
    assert site.predict("doubler", json={"instances": [[1, 2], [3]]}).json() == {
        "predictions": [[2, 4], [6]]
    }
    encoded = {"instances": [{"b64": base64.b64encode(b"ab").decode()}]}
    assert site.predict("doubler", json=encoded).json() == {"predictions": ["abab"]}


def test_kserve_v1(lab):
    site = enveloped(lab, "kserve")
    body = {"instances": [{"data": [1]}, {"data": [2]}]}
    assert site.inference.post("/v1/models/doubler:predict", json=body).json() == {
        "predictions": [[2], [4]]
    }
    assert site.inference.post("/v1/models/doubler:explain", json=body).json() == {
        "explanations": [[2], [4]]
    }
    assert site.management.get("/v1/models/doubler").json() == {"name": "doubler", "ready": True}


def test_kserve_v2(lab):
    site = enveloped(lab, "kservev2")
    tensor = {"name": "x", "shape": [3], "datatype": "INT64", "data": [1, 2, 3]}
    reply = site.inference.post("/v2/models/doubler/infer", json={"id": "r7", "inputs": [tensor]})
    assert reply.json() == {
        "id": "r7",
        "model_name": "doubler",
        "model_version": "1.0",
        "outputs": [{**tensor, "data": [2, 4, 6]}],
    }
