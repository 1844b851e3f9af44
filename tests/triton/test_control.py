"""Loading, reloading and unloading, and what a restart brings back."""

import json
import sys
from concurrent.futures import ThreadPoolExecutor

ROW = [[1.0, -2.0]]


def test_reload_takes_new_files_and_loses_no_request(repository):
    repository.onnx("m/1/model.onnx", "Neg")
    repository.server.start("m")
    repository.onnx("m/2/model.onnx", "Relu")
    with ThreadPoolExecutor(1) as pool:
        reload, answers = pool.submit(repository.control, "m", "load"), []
        while not reload.done():
            answers.append(repository.infer("m", X=ROW)["Y"])
    assert reload.result().status_code == 200 and answers[0] == [[-1, 2]]
    assert repository.infer("m", X=ROW) == {"Y": [[1, 0]]}

    repository.write("m/3/model.onnx", "rubbish")
    assert "not a valid ONNX model" in repository.control("m", "load").json()["error"]
    assert repository.infer("m", X=ROW) == {"Y": [[1, 0]]}
    assert repository.index()["m"] == {"name": "m", "version": "2", "state": "READY"}


def test_ensemble_brings_its_steps_and_can_take_them_away(repository):
    repository.python("echo", "tricks.py", repository.tensors(dims="-1, 2"))
    repository.ensemble("whole", ("echo", {"X": "IN"}, {"Y": "OUT"}))
    repository.server.start("whole")
    assert repository.infer("whole", IN=ROW) == {"OUT": ROW}
    repository.control("whole", "unload", json={"parameters": {"unload_dependents": True}})
    assert {row["state"] for row in repository.index().values()} == {"UNAVAILABLE"}
    assert repository.control("whole", "load").status_code == 200
    assert repository.infer("whole", IN=ROW) == {"OUT": ROW}
    assert repository.control("%2Ftmp", "load").status_code == 400


def test_changes_need_the_management_key_and_the_model_api(repository):
    repository.python("m", "tricks.py", repository.tensors())
    server = repository.server.start("m", flags=["--ncs"])
    keys = json.loads((server.home / "key_file.json").read_text())

    def unload(role):
        headers = {"Authorization": f"Bearer {keys[role]['key']}"}
        return repository.control("m", "unload", headers=headers).text

    assert "management key" in unload("inference")
    assert "--enable-model-api" in unload("management")
    assert server.inference.get("/v2/models/m/ready").status_code == 200


def test_restart_brings_back_every_version_and_the_default(repository):
    repository.write(
        "m/config.pbtxt", "version_policy { all {} }" + repository.tensors(dims="-1, 2")
    )
    repository.onnx("m/2/model.onnx", "Neg")
    repository.onnx("m/10/model.onnx", "Relu")
    repository.server.start("all", flags=["--dt"]).stop()
    repository.server.start(flags=["--dt"])
    assert repository.infer("m", X=ROW) == {"Y": [[1, 0]]}
    assert repository.infer("m/versions/2", X=ROW) == {"Y": [[-1, 2]]}


def test_server_without_such_models_loads_neither_protobuf_nor_numpy(server):
    code = "import sys, mserve.server; print({'google.protobuf', 'numpy'} & sys.modules.keys())"
    assert server.run(sys.executable, "-c", code).stdout == "set()\n"
