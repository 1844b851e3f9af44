"""What the archiver writes, and which archives the server loads."""

import json
import zipfile

import pytest


@pytest.mark.parametrize(
    "layout, stored_as",
    [("zip-store", "plain.mar"), ("tgz", "packed.tar.gz"), ("no-archive", "loose")],
)
def test_other_archive_formats_are_served(lab, server, layout, stored_as):
    name = stored_as.split(".")[0]
    lab.archive(
        name,
        "probe.py",
        "--archive-format",
        layout,
        "--extra-files",
        "notes.txt",
        files={"notes.txt": "n"},
    )
    assert (lab.store / stored_as).exists()
    server.register(stored_as)
    seen = server.predict(name).json()
    assert seen["model_name"] == name
    assert {"probe.py", "notes.txt", "MAR-INF/MANIFEST.json"} <= set(seen["files"])


def test_mar_is_a_flat_zip_with_a_manifest(lab):
    url = lab.archive(
        "layout",
        "scorer.py",
        "--model-file",
        "net.py",
        "--serialized-file",
        "out/w.pth",
        "--requirements-file",
        "requirements.txt",
        version="3.1",
        config="batchSize: 2\n",
        files={"out/w.pth": "weights", "requirements.txt": ""},
    )
    with zipfile.ZipFile(lab.store / url) as mar:
        manifest = json.loads(mar.read("MAR-INF/MANIFEST.json"))
        assert mar.read("w.pth") == b"weights"
        assert {"scorer.py", "net.py", "model-config.yaml", "requirements.txt"} <= set(
            mar.namelist()
        )
    assert manifest["runtime"] == "python"
    assert (
        manifest["model"].items()
        >= {
            "modelName": "layout",
            "modelVersion": "3.1",
            "handler": "scorer.py",
            "modelFile": "net.py",
            "serializedFile": "w.pth",
            "configFile": "model-config.yaml",
            "requirementsFile": "requirements.txt",
        }.items()
    )


def test_archiver_overwrites_only_when_forced(lab):
    out = lab.folder({"kept.mar": "precious"})
    argv = [
        "--model-name",
        "kept",
        "-v",
        "1",
        "--handler",
        lab.handlers / "probe.py",
        "--export-path",
        out,
    ]
    assert lab.archiver(*argv).returncode != 0
    assert (out / "kept.mar").read_text() == "precious"
    assert lab.archiver(*argv, "-f").returncode == 0
    assert zipfile.is_zipfile(out / "kept.mar")


def test_extra_folder_gives_its_contents_not_its_name(server):
    files = set(server.predict("probe").json()["files"])
    assert {"notes.txt", "vocab.txt", "rules/en.txt"} <= files
    assert "assets/vocab.txt" not in files


def test_mar_from_an_old_archiver_is_served(lab, server):
    manifest = {
        "createdOn": "12/03/2021 09:30:00",
        "runtime": "python",
        "archiverVersion": "0.3.0",
        "model": {"modelName": "old", "modelVersion": "1", "handler": "entry.py"},
    }
    with zipfile.ZipFile(lab.store / "old-2021.mar", "w", zipfile.ZIP_DEFLATED) as mar:
        mar.writestr("MAR-INF/MANIFEST.json", json.dumps(manifest))
        mar.writestr("shop/__init__.py", "")
        mar.writestr("shop/words.py", "GREETING = 'hello'\n")
        mar.writestr(
            "entry.py",
            "from shop.words import GREETING\n"
            "def handle(data, context):\n    return data and [GREETING] * len(data)\n",
        )
    server.register("old-2021.mar")
    assert server.predict("old").text == "hello"


def test_model_config_yaml_sets_workers_batching_and_timeout(lab, server):
    config = "minWorkers: 2\nmaxWorkers: 2\nbatchSize: 3\nmaxBatchDelay: 20\nresponseTimeout: 45\n"
    url = lab.archive("tuned", "probe.py", config=config)
    assert server.management.post("/models", params={"url": url}).status_code == 200
    server.wait_ready("tuned", workers=2)
    assert (
        server.describe("tuned").items()
        >= {
            "minWorkers": 2,
            "maxWorkers": 2,
            "batchSize": 3,
            "maxBatchDelay": 20,
            "responseTimeout": 45,
        }.items()
    )
    assert server.predict("tuned").json()["properties"]["batch_size"] == 3
