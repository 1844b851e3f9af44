"""The commands that the image and the KServe runtime run, here without a container."""

import json
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest
import yaml
from tritonclient import grpc

from tests.support.server import eventually

ROOT = Path(__file__).parents[2]
DEPLOY = ROOT / "deploy"
DOCKERFILE = (DEPLOY / "docker" / "Dockerfile").read_text()
RUNTIME = yaml.safe_load((DEPLOY / "kserve" / "runtime.yaml").read_text())
CONTAINER = RUNTIME["spec"]["containers"][0]
DOUBLER = """
def handle(items, context):
    return items and [[2 * n for n in (i["data"] if isinstance(i, dict) else i)] for i in items]
"""
# As KServe's users write it, though on loopback. The last line is left without its line break.
KSERVE_PROPERTIES = """\
inference_address=http://127.0.0.1:8085
management_address=http://127.0.0.1:8085
metrics_address=http://127.0.0.1:8082
grpc_inference_port=7070
grpc_management_port=7071
enable_metrics_api=true
number_of_netty_threads=4
job_queue_size=10
install_py_dep_per_model=true
model_store=/mnt/models/model-store
model_snapshot={"name":"startup.cfg","modelCount":1,"models":{"doubler":{"1.0":{"defaultVersion":\
true,"marName":"doubler.mar","minWorkers":1,"maxWorkers":5,"batchSize":1,"maxBatchDelay":10,\
"responseTimeout":120}}}}"""


def pack(server, store):
    store.mkdir(parents=True, exist_ok=True)
    (server.home / "doubler.py").write_text(DOUBLER)
    words = ("--model-name", "doubler", "--version", "1.0", "--handler", "doubler.py")
    server.run("mserve-archive", *words, "--export-path", store, check=True)


def run_until_ready(server, command, **environment):
    (server.home / "config.properties").unlink()
    with (server.home / "console.txt").open("w") as console:
        server.process = subprocess.Popen(
            command, cwd=server.home, env=server.env | environment, stdout=console, stderr=console
        )
    eventually(lambda: "Model server started." in server.console() or server.process.poll())
    assert server.find(), server.console()
    assert server.inference.get(CONTAINER["readinessProbe"]["httpGet"]["path"]).ok


def start_as_kserve_would(server, envelope, properties=KSERVE_PROPERTIES):
    models = server.home / "mnt"
    pack(server, models / "model-store")
    if properties:
        (models / "config").mkdir()
        (models / "config" / "config.properties").write_text(properties, newline="\r\n")
    program, *words = CONTAINER["args"]
    (variable,) = CONTAINER["env"]
    run_until_ready(
        server,
        [DEPLOY / "kserve" / program, *words],
        **{variable["name"]: variable["value"].replace("{{.Labels.serviceEnvelope}}", envelope)},
        **dict.fromkeys(("HTTP_PORT", "GRPC_PORT", "METRICS_PORT"), "0"),
        MODELS_DIR=str(models),
        LISTEN_HOST="127.0.0.1",
    )
    return server


@pytest.fixture(scope="module")
def kserve(new_shared_server):
    return start_as_kserve_would(new_shared_server(), "kserve")


def test_a_kserve_folder_answers_version_1_on_our_port(kserve):
    reply = kserve.inference.post("/v1/models/doubler:predict", json={"instances": [[1], [2, 3]]})
    assert reply.json() == {"predictions": [[2], [4, 6]]}
    assert kserve.inference.port != 8085
    assert kserve.inference.get("/v2/models/doubler/ready").ok
    assert kserve.describe("doubler")["maxWorkers"] == 5


def test_kserves_port_offers_no_management(kserve):
    assert kserve.inference.put("/models/doubler?min_worker=0").status_code == 404


def test_a_kserve_folder_answers_version_2_even_with_no_config(server):
    start_as_kserve_would(server, "kservev2", properties=None)
    tensor = {"name": "x", "datatype": "INT64", "shape": [2], "data": [1, 2]}
    reply = server.inference.post("/v2/models/doubler/infer", json={"inputs": [tensor]})
    assert reply.json()["outputs"][0]["data"] == [2, 4]
    over_grpc = grpc.InferInput("x", [2], "INT64").set_data_from_numpy(np.array([3, 4]))
    with grpc.InferenceServerClient(server.addresses["grpc_inference"]) as client:
        assert client.infer("doubler", [over_grpc]).as_numpy("x").tolist() == [6, 8]
    assert server.stop() == 0  # The script is gone, so SIGTERM reaches the server.


def test_a_folder_with_no_model_store_is_explained(server):
    environment = server.env | {"MODELS_DIR": str(server.home)}
    done = server.run(DEPLOY / "kserve" / "mserve-kserve", env=environment)
    assert (done.returncode, "has no model-store folder" in done.stderr) == (1, True)


def test_the_images_command_serves_its_store_behind_keys_and_writes_nothing_there(server):
    pack(server, server.store)
    command = json.loads(re.search(r"^CMD (.*)", DOCKERFILE, re.M)[1])
    source, target = re.search(r"^COPY (\S+) (\S+\.properties)$", DOCKERFILE, re.M).groups()
    command[command.index(target)] = ROOT / source
    apis = ("INFERENCE", "MANAGEMENT", "METRICS")
    run_until_ready(
        server,
        command,
        **{f"TS_{api}_ADDRESS": "http://127.0.0.1:0" for api in apis},
        TS_ENABLE_GRPC="false",
        TS_MODEL_STORE=str(server.store),
        MSERVE_INFERENCE_KEY="one",
        MSERVE_MANAGEMENT_KEY="two",
    )
    assert server.predict("doubler").json()["type"] == "InvalidKeyException"
    assert server.inference.get("/v1/models", headers={"Authorization": "Bearer one"}).ok
    assert [file.name for file in server.store.iterdir()] == ["doubler.mar"]


def test_the_build_sees_every_file_that_it_copies():
    seen = set(re.findall(r"^!(.*)", (ROOT / ".dockerignore").read_text(), re.M))
    copied = set(re.findall(r"^COPY (?:--\S+ )*(\S+)", DOCKERFILE, re.M))
    assert copied <= seen
    assert all((ROOT / path).exists() for path in seen)


def test_every_metric_in_the_alert_rules_is_exported(kserve):
    rules = yaml.safe_load((DEPLOY / "helm" / "mserve" / "files" / "alerts.yaml").read_text())
    expressions = " ".join(rule["expr"] for rule in rules["groups"][0]["rules"])
    names = set(re.findall(r"\b(?:mserve_|[A-Z])\w+", expressions))
    assert {name for name in names if not kserve.samples(name)} <= {"GPUMemoryUtilization"}
    assert len(names) > 5
