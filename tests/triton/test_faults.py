"""Broken models are named, alike by `mserve check` and by the server, and spare the others."""

import re

import pytest

FAULTS = {
    "engine": "platform 'tensorrt_plan'",
    "typo": r"line 2, column \d+.*Did you mean max_batch_size\?",
    "stateful": "sequence_batching",
    "renamed": "has name: 'other'",
    "unversioned": "no version folder.*unversioned/model.py",
    "importer": "no_such_library",
    "misnamed": r"input 'pixels'.*X \(FP32 \[-1, 2\]\)",
    "misshapen": r"\[-1, -1, 2\].*dims leaves out the first dimension",
    "pointer": "not a valid ONNX model",
    "unlabelled": "l.txt",
    "loose_end": "'nothing', which is neither an input",
    "wrong_key": r"key 'x'.*inputs are X \(FP32",
    "wrong_type": "'IN' is IN .INT64",
    "orphan": "absent",
    "loop": "cycle: loop -> loop",
}


@pytest.fixture(scope="module")
def models(shared_repository):
    made = shared_repository
    made.onnx("good/1/model.onnx")
    made.write("good/config.pbtxt", "response_cache { enable: true }")
    made.write("engine/config.pbtxt", 'platform: "tensorrt_plan"')
    for name, config in {
        "typo": "max_batchsize: 4",
        "stateful": "sequence_batching { oldest { max_candidate_sequences: 4 } }",
        "renamed": 'name: "other"',
        "unlabelled": 'output { name: "Z" data_type: TYPE_FP32 dims: 1 label_filename: "l.txt" }',
        "importer": "",
    }.items():
        made.python(name, "tricks.py", f"{config} {made.tensors()}")
    made.write("importer/1/model.py", "import no_such_library")
    made.write("unversioned/config.pbtxt", 'backend: "python"')
    made.write("unversioned/model.py", "")
    made.onnx("misnamed/1/model.onnx")
    made.write("misnamed/config.pbtxt", made.tensors("pixels", dims="-1, 2"))
    made.onnx("misshapen/1/model.onnx")
    made.write("misshapen/config.pbtxt", "max_batch_size: 4 " + made.tensors(dims="-1, 2"))
    made.write("pointer/1/model.onnx", "version https://git-lfs.github.com/spec/v1")
    made.ensemble("loose_end", ("good", {"X": "nothing"}, {"Y": "OUT"}))
    made.ensemble("wrong_key", ("good", {"x": "IN"}, {"Y": "OUT"}))
    integers = made.tensors("IN", "OUT", "-1, 2", "INT64")
    made.ensemble("wrong_type", ("good", {"X": "IN"}, {"Y": "OUT"}), config=integers)
    made.ensemble("orphan", ("absent", {"X": "IN"}, {"Y": "OUT"}))
    made.ensemble("loop", ("loop", {"IN": "IN"}, {"OUT": "OUT"}))
    return made


def unmet(reasons):
    return {n: reasons[n] for n, pattern in FAULTS.items() if not re.search(pattern, reasons[n])}


def test_check_finds_every_fault(models):
    done = models.server.run("mserve", "check", "store")
    reasons = dict(re.findall(r"^FAILS (\w+).*\n((?: .*\n)+)", done.stdout, re.M))
    assert done.returncode == 1 and reasons.keys() == FAULTS.keys()
    assert not unmet(reasons)
    assert re.search(r"ok +good \(1\)\n +warning: .*response_cache", done.stdout)


def test_server_names_every_fault_and_serves_the_rest(models):
    models.server.start("all")
    assert not unmet({name: row.get("reason") for name, row in models.index().items()})
    assert models.infer("good", X=[[1.0, 2.0]]) == {"Y": [[-1, -2]]}
    assert models.server.inference.get("/v2/health/ready").status_code == 503


def test_import_that_hangs_is_cut_off_with_its_place(repository):
    repository.write("stuck/1/model.py", "import threading\nthreading.Event().wait()")
    done = repository.server.configure(default_startup_timeout=2).run("mserve", "check", "store")
    assert re.search(r'(?s)did not finish in 2 s.*model\.py", line 2', done.stdout)


def test_check_warns_of_an_import_that_has_not_run_yet(repository):
    repository.write("lazy/config.pbtxt", repository.tensors())
    source = "class TritonPythonModel:\n  def execute(self, requests):\n    import no_such_library"
    repository.write("lazy/1/model.py", source)
    done = repository.server.run("mserve", "check", "store/lazy")
    assert done.returncode == 0 and "model.py:3: import no_such_library will fail" in done.stdout


def test_remedies_do_not_speak_of_packaging(repository):
    for name, line in (("lacks_module", "import my_helper"), ("lacks_file", "open('vocab.txt')")):
        repository.write(f"{name}/config.pbtxt", 'backend: "python"' + repository.tensors())
        repository.write(f"{name}/1/model.py", line)
    report = repository.server.run("mserve", "check", "store").stdout
    assert "put it beside model.py" in report and "vocab.txt is not in the model's folder" in report
    assert "--extra-files" not in report
