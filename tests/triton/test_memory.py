"""A body is freed when its request ends.

The cycle collector counts objects and not bytes, so a cycle can hold a hundred large bodies. Here
it is off in every process, and what it would have had to free shows as growth.
"""

import json
from functools import partial

import numpy as np
import psutil
import pytest
import tritonclient.grpc as triton

from tests.triton.conftest import MODELS

BODY_BYTES = 2 << 20
REQUESTS = 20


@pytest.fixture(scope="module")
def server(shared_repository):
    made, server = shared_repository, shared_repository.server
    (server.home / "sitecustomize.py").write_text("import gc\ngc.disable()\n")
    server.env["PYTHONPATH"] = str(server.home)
    server.configure(max_request_size=4 * BODY_BYTES, max_response_size=4 * BODY_BYTES)
    for name in ("tricks", "helper"):
        made.python(name, "tricks.py", made.tensors(dims="-1, 2"))
    made.onnx("negate/1/model.onnx")
    made.ensemble("chain", ("helper", {"X": "X"}, {"Y": "Y"}), config=made.tensors(dims="-1, 2"))
    server.model("plain", MODELS / "steps.py")
    server.model("overlapped", MODELS / "steps.py", overlapSteps=True)
    server.model("awaited", MODELS / "awaited.py", asyncCommunication=True)
    server.start("all")
    (server.home / "spec.yaml").write_text("dag: {handle: [handle_too]}")
    (server.home / "nodes.py").write_text(
        (MODELS / "awaited.py").read_text() + "\nhandle_too = handle\n"
    )
    command = "mserve-archive workflow --workflow-name w --spec-file spec.yaml --handler nodes.py"
    server.run(*command.split(), "--export-path", "store", check=True)
    server.management.post("/workflows?url=w.war").raise_for_status()
    server.register("plain", model_name="parked", initial_workers=0).raise_for_status()
    return server


def body(server, model, start):
    return server.predict(model, data=start + bytes(BODY_BYTES)).ok


def chunks(server, model, start):
    """Unlike `body`, this goes through aiohttp and not the express lane."""
    return server.predict(model, data=iter([start + bytes(BODY_BYTES)])).ok


def workflow(server, name, start):
    return server.inference.post(f"/wfpredict/{name}", data=start + bytes(BODY_BYTES)).ok


def form(server, model, start):
    return server.predict(model, files={"data": start + bytes(BODY_BYTES)}).ok


def tensor(server, model, trick):
    spec = {"name": "X", "datatype": "FP32", "shape": [BODY_BYTES // 8, 2]}
    spec["parameters"] = {"binary_data_size": BODY_BYTES}
    parameters = {"trick": trick, "binary_data_output": True}
    head = json.dumps({"inputs": [spec], "parameters": parameters}).encode()
    return server.inference.post(
        f"/v2/models/{model}/infer",
        data=head + bytes(BODY_BYTES),
        headers={"Inference-Header-Content-Length": str(len(head))},
    ).ok


def over_grpc(server, model, trick):
    given = triton.InferInput("X", [BODY_BYTES // 8, 2], "FP32")
    given.set_data_from_numpy(np.zeros(given.shape(), np.float32))
    with triton.InferenceServerClient(server.addresses["grpc_inference"]) as client:
        try:
            return bool(client.infer(model, [given], parameters={"trick": trick}))
        except triton.InferenceServerException:
            return False


@pytest.mark.parametrize(
    ("send", "model", "how", "succeeds"),
    [
        *((body, model, b"", True) for model in ("plain", "overlapped", "awaited")),
        *((body, model, b"!", False) for model in ("plain", "overlapped", "awaited")),
        (chunks, "plain", b"", True),
        *((send, "parked", b"", False) for send in (body, chunks)),
        *((send, "tricks", b"", False) for send in (body, chunks)),
        (over_grpc, "parked", "echo", False),
        (form, "plain", b"", True),
        (form, "plain", b"!", False),
        (workflow, "w", b"", True),
        (workflow, "w", b"!", False),
        *((tensor, model, "echo", True) for model in ("tricks", "negate", "chain")),
        *((tensor, model, "trip", False) for model in ("tricks", "chain")),
        (tensor, "tricks", "relay", True),
        (tensor, "tricks", "later", True),
        (over_grpc, "tricks", "echo", True),
        (over_grpc, "tricks", "trip", False),
    ],
)
def test_memory_does_not_grow_with_the_number_of_requests(server, send, model, how, succeeds):
    frontend = psutil.Process(server.process.pid)
    processes = [frontend, *frontend.children(recursive=True)]
    ask = partial(send, server, model, how)

    def memory_after(requests):
        assert [ask() for _ in range(requests)] == [succeeds] * requests
        return np.array([process.memory_info().rss for process in processes])

    before = memory_after(4)
    growth = memory_after(REQUESTS) - before
    assert max(growth) < REQUESTS * BODY_BYTES / 2, growth >> 20
