import json
import os
import random
import resource
import subprocess
import sys
import tracemalloc
import zipfile
from argparse import Namespace
from pathlib import Path

import pytest

from mserve_archiver.manifest import read_manifest
from mserve_archiver.unpack import model_root, unpack


def manifest_of(archive, name="MAR-INF/MANIFEST.json"):
    with zipfile.ZipFile(archive) as opened:
        return json.loads(opened.read(name))


@pytest.mark.parametrize(
    "layout, name",
    [("default", "m.mar"), ("zip-store", "m.mar"), ("tgz", "m.tar.gz"), ("no-archive", "m")],
)
def test_every_format_gives_its_files_back(project, archive, tmp_path, layout, name):
    weights = random.Random(0).randbytes(2 << 20)
    folder = project({"out/w.pth": weights, "assets/rules/é.txt": "r", "run.sh": "", "c.yaml": ""})
    (folder / "run.sh").chmod(0o755)
    os.utime(folder / "run.sh", (0, 0))
    flags = "--serialized-file out/w.pth --extra-files assets,run.sh -c c.yaml -v 3.1 --no-check"
    assert archive(*flags.split(), "--archive-format", layout).code == 0

    assert [path.name for path in (folder / "store").iterdir()] == [name]
    root = folder / "store" / name
    if root.is_file():
        unpack(root, tmp_path / "out", max_bytes=1 << 30, max_files=100)
        root = model_root(tmp_path / "out")
    assert (root / "w.pth").read_bytes() == weights
    assert (root / "rules/é.txt").read_text() == "r"
    assert os.access(root / "run.sh", os.X_OK)
    assert read_manifest(root).raw["model"] == {
        "modelName": "m",
        "modelVersion": "3.1",
        "handler": "handler.py",
        "serializedFile": "w.pth",
        "configFile": "c.yaml",
    }


def test_weights_are_streamed_and_only_text_is_deflated(project, archive):
    project({"w.bin": random.Random(0).randbytes(32 << 20), "vocab.txt": "word\n" * 10**6})
    tracemalloc.start()
    archive("--extra-files", "w.bin,vocab.txt", "--no-check")
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak_bytes < 12 << 20
    with zipfile.ZipFile("store/m.mar") as mar:
        assert mar.getinfo("w.bin").compress_type == zipfile.ZIP_STORED
        assert mar.getinfo("vocab.txt").compress_type == zipfile.ZIP_DEFLATED


def test_failed_write_leaves_the_old_archive_and_nothing_else(project):
    folder = project({"w.bin": random.Random(0).randbytes(2 << 20), "store/m.mar": "old"})
    flags = "--model-name m --handler handler.py --serialized-file w.bin --export-path store -f"
    done = subprocess.run(
        [Path(sys.executable).with_name("mserve-archive"), *flags.split(), "--no-check"],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20)),
        capture_output=True,
        text=True,
    )
    assert (done.returncode, "Cannot write store/m.mar" in done.stderr) == (1, True)
    assert [path.read_text() for path in (folder / "store").iterdir()] == ["old"]


def test_overwriting_needs_force(project, command):
    folder = project({"m.mar": "precious"})
    assert "--force" in command("--model-name", "m", "--handler", "handler.py").error
    assert (folder / "m.mar").read_text() == "precious"


def test_forcing_a_folder_keeps_what_else_is_in_it(project, archive):
    folder = project({"store/m/big.bin": "moved in by hand", "store/m/handler.py": "old"})
    assert "big.bin" in archive("--archive-format", "no-archive", "--no-check").warnings
    assert (folder / "store/m/big.bin").exists()
    assert (folder / "store/m/handler.py").read_text() != "old"


@pytest.mark.parametrize("one, other", [("a/x.json", "b/x.json"), ("a/lib", "b/lib/x.py")])
@pytest.mark.parametrize("extras", ["a,b", "b,a"])
def test_clash_names_both_files(project, archive, one, other, extras):
    project({one: "1", other: "2"})
    result = archive("--extra-files", extras)
    assert (result.code, result.names) == (1, None)
    assert one in result.error and other in result.error


def test_whole_project_can_be_packaged_again_and_again(project, archive):
    litter = ["__pycache__/x.pyc", ".git/HEAD", "MAR-INF/MANIFEST.json"]
    folder = project(dict.fromkeys(["lib/a.py", *litter], ""))
    (folder / "lib/loop").symlink_to(folder)
    for _ in range(2):
        result = archive("--extra-files", " ./, handler.py,h*.py,", "--no-check")
        assert (result.code, result.names) == (0, {"handler.py", "lib/a.py"})


def test_folders_are_kept_from_the_handlers_folder_or_else_from_here(project, archive):
    project(
        dict.fromkeys(["src/h.py", "src/lib/a.py", "en/x.json", "de/x.json", "../far/b.py"], "")
    )
    flags = ["--extra-files", "src/lib,*/x.json", "--extra-files", "../far", "--keep-folders"]
    names = archive(*flags, "--no-check", handler="src/h.py").names
    assert names == {"h.py", "lib/a.py", "en/x.json", "de/x.json", "far/b.py"}


@pytest.mark.parametrize(
    "handler, written",
    [("src/words:shout", "words:shout"), ("src/words.py:shout", "words.py:shout")],
)
def test_handler_is_spelled_as_torch_model_archiver_does(project, archive, handler, written):
    project({"src/words.py": "def shout(data, context): pass"})
    assert archive(handler=handler).names == {"words.py"}
    assert manifest_of("store/m.mar")["model"]["handler"] == written


@pytest.mark.parametrize(
    "flags, complaint",
    [
        (["--handler", "handlr.py"], "Did you mean handler.py?"),
        (["--handler", "vllm_handler"], "vLLM"),
        (["--extra-files", "nothing.txt"], "nothing.txt, which does not exist"),
        (["--sample", "nothing.txt"], "nothing.txt, which does not exist"),
        (["--serialized-file", "."], "is a folder"),
        (["--model-name", "a\nb"], "cannot be a name"),
        (["--version", "1/2"], "cannot be a version"),
        (["--runtime", "LSP"], "Python handlers only"),
        (["--export-path", "handler.py"], "must be a folder"),
        (["--hf-model", "."], "has no config.json"),
        (["--hf-model", "./no/such/folder"], "neither a folder nor"),
    ],
)
def test_bad_flag_is_explained(archive, flags, complaint):
    result = archive(*flags)
    assert (result.code, result.names) == (1, None)
    assert complaint in result.error


def test_hugging_face_folder_gives_one_copy_of_the_weights_and_no_stray_code(project, archive):
    wanted = {"config.json", "vocab.txt", "1_Pooling/config.json", "model.safetensors.index.json"}
    wanted |= {"model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors"}
    unwanted = {"pytorch_model.bin", "pytorch_model.bin.index.json", "model.fp16.safetensors"}
    unwanted |= {"tf_model.h5", "onnx/config.json", "README.md", "huggingface.py", "optimizer.pt"}
    project({f"saved/{name}": "" for name in wanted | unwanted})
    assert archive("--hf-model", "saved", handler=None).names == wanted
    assert manifest_of("store/m.mar")["model"]["handler"] == "huggingface"
    assert archive("--hf-model", "saved").names == wanted | {"handler.py"}


def test_offline_hub_model_comes_from_the_cache_or_is_refused(project):
    repo, commit = "cache/models--shop--tiny", "a" * 40
    snapshot = f"{repo}/snapshots/{commit}"
    files = {f"{snapshot}/config.json": "{}", f"{snapshot}/model.safetensors": ""}
    folder = project(files | {f"{repo}/refs/main": commit})

    def fetch(name):
        return subprocess.run(
            [sys.executable, "-m", "mserve_archiver.hub", name, "linked"],
            env=os.environ | {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(folder / "cache")},
            capture_output=True,
            text=True,
        )

    project({f"{snapshot}/stray.py": ""})
    (folder / "linked").mkdir()
    assert fetch("shop/tiny").returncode == 0
    linked = {str(file.resolve().relative_to(folder)) for file in (folder / "linked").iterdir()}
    assert linked == set(files)
    refused = fetch("shop/tiny@v2")
    assert (refused.returncode, "not in the local cache" in refused.stderr) == (1, True)


def test_workflow_is_packaged_once_its_steps_exist(project, command):
    spec = "models:\n  net: {url: net.mar}\ndag:\n  prepare: [net]\n"
    project({"spec.yaml": spec})
    flags = ["workflow", "--workflow-name", "w", "--spec-file", "spec.yaml"]
    assert "--handler" in command(*flags).error
    assert "named 'prepare'" in command(*flags, "--handler", "handler.py").error
    project({"steps.py": "def prepare(data, context): pass"})
    assert command(*flags, "--handler", "steps.py").code == 0
    assert manifest_of("w.war", "WAR-INF/MANIFEST.json")["workflow"] == {
        "workflowName": "w",
        "specFile": "spec.yaml",
        "handler": "steps.py",
    }
    assert "passed" in command("inspect", "w.war").out


def test_python_api_takes_a_config(project):
    from model_archiver import ModelArchiver, ModelArchiverConfig
    from model_archiver.model_archiver_error import ModelArchiverError

    config = ModelArchiverConfig("m", "handler.py", "2")
    ModelArchiver.generate_model_archive(config)
    assert manifest_of("m.mar")["model"]["modelVersion"] == "2"
    with pytest.raises(ModelArchiverError, match="already exists"):
        ModelArchiver.generate_model_archive(config)


def test_export_script_may_pass_a_namespace_and_edit_the_manifest(project):
    from model_archiver.manifest_components.manifest import RuntimeType
    from model_archiver.model_packaging import package_model
    from model_archiver.model_packaging_utils import ModelExportUtils

    folder = project({"config.py": "model = dict(\n  depth: 50\n", "w.pth": ""})
    args = Namespace(
        model_name="m",
        version="1.0",
        handler=folder / "handler.py",
        model_file="config.py",
        config_file="config.py",
        serialized_file=folder / "w.pth",
        extra_files=None,
        export_path=folder,
        runtime=RuntimeType.PYTHON,
    )
    manifest = json.loads(ModelExportUtils.generate_manifest_json(args)) | {"owner": "risk"}
    package_model(args, json.dumps(manifest))
    assert manifest_of("m.mar").items() >= {"owner": "risk", "runtime": "python"}.items()


def test_sentence_transformer_in_a_subfolder_is_packaged(project, archive):
    names = {"modules.json", "0_Transformer/config.json", "0_Transformer/model.safetensors"}
    project({f"old/{name}": "{}" for name in names})
    assert archive("--hf-model", "old", "--no-check", handler=None).names == names


def test_archive_is_written_during_the_check_and_a_failed_check_leaves_nothing(project, archive):
    source = """
        import pathlib, time
        while not list(pathlib.Path({!r}).glob(".*/m.mar")):
            time.sleep(0.01)
        raise ValueError("saw the draft")
    """
    folder = project({"handler.py": source.format(str(Path.cwd()))})
    assert "ValueError: saw the draft" in archive("--check-timeout", 20).error
    assert [path.name for path in folder.iterdir()] == ["handler.py"]


def test_a_warm_up_file_must_be_in_the_archive(project, archive, command):
    project({"c.yaml": "warmupFiles: [./hello.txt]", "hello.txt": "hello"})
    assert "names './hello.txt', which is not in the archive" in archive("-c", "c.yaml").error
    assert archive("-c", "c.yaml", "--extra-files", "hello.txt").code == 0
    assert command("inspect", "store/m.mar").code == 0


def test_settings_are_read_as_a_server_would(project, archive, command):
    project({"c.yaml": "batchSize: many"})
    refused = archive("-c", "c.yaml")
    assert refused.names is None and "batchSize must be a whole number" in refused.error
    assert archive("-c", "c.yaml", "--no-check").code == 0
    assert "batchSize must be" in command("inspect", "store/m.mar").error
    project({"c.yaml": "batchSize: 2\nbatchSize: 4\nmaxWorker: 1"})
    warnings = archive("-c", "c.yaml").warnings
    assert "on line 2" in warnings and "Did you mean maxWorkers?" in warnings


def test_workflow_spec_is_read_as_a_server_would(project, command):
    flags = ["workflow", "--workflow-name", "w", "--spec-file", "spec.yaml"]
    models = "models:\n  a: {url: a.mar}\n  b: {url: b.mar}\n"
    project({"spec.yaml": models + "dag:\n  a: [b]\n  b: [a]\n"})
    assert "cycle" in command(*flags).error.lower()
    project({"spec.yaml": models + "dag:\n  a: []\n  a: b\n"})
    packaged = command(*flags)
    assert packaged.code == 0 and "'a' on line 5" in packaged.warnings


def test_names_may_hold_a_comma_or_begin_with_a_tilde(project, archive):
    project({"~draft.txt": "", "a, b.txt": ""})
    flags = ["--extra-files", "~draft.txt", "--extra-files", "a, b.txt", "--no-check"]
    assert archive(*flags).names == {"handler.py", "~draft.txt", "a, b.txt"}
