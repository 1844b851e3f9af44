"""What is worked out before any cluster is asked."""

import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mserve.errors import ServeError
from mserve.ray import Options
from mserve.ray.recipe import make_recipe
from mserve.ray.routes import INFERENCE, MANAGEMENT, socket_for


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(*names):
    for file in map(Path, names):
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(str(file))


def urls(recipe):
    return [model.url for model in recipe.settings.model_snapshot.models]


def test_only_the_named_local_models_are_carried():
    write("store/a.mar", "store/unused.mar", "store/b.onnx", "store/b.onnx.data", "other/a.mar")
    models = ["a.mar", "second=other/a.mar", "b.onnx", "hf://org/name"]
    recipe = make_recipe(Options(models=models, model_store="store"))
    first, second, _, remote = urls(recipe)
    origins = {str(p): f.origin.relative_to(Path.cwd()) for p, f in recipe.cargo.files.items()}
    assert {place: str(origin) for place, origin in origins.items()} == {
        first: "store/a.mar",
        second: "other/a.mar",
        "b.onnx": "store/b.onnx",
        "b.onnx.data": "store/b.onnx.data",
    }
    assert remote == "hf://org/name"


def test_a_folder_is_carried_with_its_links_followed_and_its_empty_folders():
    write("blobs/1", "model/__pycache__/x.pyc")
    Path("model/1").mkdir()
    Path("model/weights").symlink_to("../blobs/1")
    Path("model/itself").symlink_to(".")
    cargo = make_recipe(Options(models=["model"])).cargo
    assert {str(place): file.size for place, file in cargo.files.items()} == {"model/weights": 7}
    assert Path("model/1") in cargo.folders


@pytest.mark.parametrize("models", [["outer"], ["outer", "leaf"], ["./store/outer"]])
def test_an_ensemble_brings_its_steps_once(models):
    write("store/leaf/1/model.py", "store/unused/1/model.py")
    for name, steps in {"outer": ["inner", "absent"], "inner": ["leaf", "outer"]}.items():
        listed = " ".join(f'step {{ model_name: "{step}" }}' for step in steps)
        Path("store", name).mkdir()
        Path("store", name, "config.pbtxt").write_text(f"ensemble_scheduling {{ {listed} }}")
    store = None if "/" in models[0] else "store"
    cargo = make_recipe(Options(models=models, model_store=store)).cargo
    assert sorted(place.parts[0] for place in cargo.files) == ["inner", "leaf", "outer"]


def test_nothing_is_carried_on_a_shared_disk():
    write("store/a.mar", "handler.py")
    options = Options(models=["a.mar", "handler.py"], model_store="store", shared_disk=True)
    recipe = make_recipe(options)
    assert urls(recipe) == ["a.mar", str(Path("handler.py").resolve())]
    assert not recipe.cargo.files


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "nothing to deploy"),
        ({"models": ["b.mar"], "model_store": "."}, "Did you mean a.mar"),
        ({"models": ["handler.py"]}, "Deploy its folder"),
        ({"models": "a.mar"}, "must be a list"),
        ({"replicas": 3, "max_replicas": 2}, "from 3 to 2"),
        ({"replicas": 0}, "from 0 to 0"),
        ({"cpus": 0}, "cpus must be more than 0"),
    ],
)
def test_a_mistake_is_named(options, message):
    write("a.mar", "handler.py")
    with pytest.raises(ServeError, match=message):
        make_recipe(Options(**options))


@pytest.mark.parametrize(
    ("method", "path", "socket"),
    [
        ("POST", "/models/a/invoke", INFERENCE),
        ("POST", "/v1/models/a:predict", INFERENCE),
        ("GET", "/v1/models/a%3apredict", INFERENCE),
        ("GET", "/v1/models", INFERENCE),
        ("GET", "/v1/models/a", MANAGEMENT),
        ("GET", "/workflows/", MANAGEMENT),
    ],
)
def test_each_route_reaches_the_socket_that_serves_it(method, path, socket):
    assert socket_for(method, path) == socket


@given(
    st.sampled_from(["POST", "PUT", "DELETE", "PATCH"]),
    st.lists(st.sampled_from(["/", "/models", "/v1", "/workflows", "/a", "/invoke", "%2F", ".."])),
)
def test_no_change_reaches_the_management_socket(method, parts):
    try:
        assert socket_for(method, "".join(parts)) == INFERENCE
    except ServeError as refusal:
        assert refusal.status == 409


def test_a_replicas_server_does_not_pay_for_importing_ray():
    code = "import sys, mserve.ray.child; sys.exit('ray' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
