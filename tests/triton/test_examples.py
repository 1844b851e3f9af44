"""The examples, each of which is a way in which a repository is known to go wrong."""

import json
import shutil
import sys
from pathlib import Path

import numpy as np

import mserve
import mserve_archiver
import mserve_handlers

EXAMPLES = Path(__file__).parents[2] / "examples/triton"


def test_two_model_files_load_wherever_mserve_is_installed_and_started(repository):
    server = repository.server
    elsewhere = server.home / "an odd place/lib"
    for package in (mserve, mserve_archiver, mserve_handlers):
        shutil.copytree(package.__path__[0], elsewhere / package.__name__)
    server.env["PYTHONPATH"] = str(elsewhere)
    (server.home / "model.py").write_text("raise SystemExit('the wrong model.py')")
    shutil.copytree(EXAMPLES / "add_sub/models", repository.root, dirs_exist_ok=True)
    assert str(elsewhere) in server.run("mserve", "ts-path").stdout

    server.start("all")
    assert repository.infer("add_sub", A=[5.0], B=[1.0]) == {"SUM": [6], "DIFFERENCE": [4]}
    assert repository.infer("scale", A=[5.0]) == {"SCALED": [50]}


def test_model_runs_without_a_server(repository):
    repository.root.rmdir()
    shutil.copytree(EXAMPLES / "add_sub/models", repository.root)
    done = repository.server.run(
        "mserve", "run", "store/add_sub", EXAMPLES / "add_sub/request.json"
    )
    assert [tensor["data"] for tensor in json.loads(done.stdout)["outputs"]] == [[6, 9], [4, 5]]


def test_misplaced_file_is_found_and_the_other_models_serve(repository):
    repository.server.run(sys.executable, EXAMPLES / "misplaced_file/build.py", "store", check=True)
    repository.server.start("all")
    assert repository.infer("negate", X=[[1.0, -2.0]]) == {"Y": [[-1, 2]]}
    assert repository.infer("rectify", X=[[1.0, -2.0]]) == {"Y": [[1, 0]]}
    status, message = repository.refusal("scale", A=[1.0])
    assert status == 503
    assert "scale/1/model.py is missing. A file of that name lies at rectify/1/model.py" in message

    (repository.root / "rectify/1/model.py").rename(repository.root / "scale/1/model.py")
    assert repository.control("scale", "load").status_code == 200
    assert repository.infer("scale", A=[1.0]) == {"SCALED": [10]}
    assert repository.server.inference.get("/ping").status_code == 200


def test_wrong_input_name_is_explained_and_the_right_one_gives_embeddings(repository):
    server = repository.server
    server.run(sys.executable, EXAMPLES / "embeddings/build.py", "store", check=True)
    request = json.loads((EXAMPLES / "embeddings/request.json").read_text())
    server.start("all")
    workers = server.pids("embed"), server.pids("encoder")

    _, message = repository.refusal("embed", request)
    assert message.startswith("embed -> encoder: ")
    assert "no input named 'input_ids'. Its inputs are input (INT64" in message
    assert (server.pids("embed"), server.pids("encoder")) == workers

    file = repository.root / "embed/1/model.py"
    file.write_text(file.read_text().replace('IDS = "input_ids"', 'IDS = "input"'))
    assert repository.control("embed", "load").status_code == 200
    dog, puppy, rates = np.array(repository.infer("embed", request)["EMBEDDING"])
    assert dog.shape == (384,) and dog @ puppy > 0.3 > 0.15 > dog @ rates
