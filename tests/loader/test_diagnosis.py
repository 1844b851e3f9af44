import io

import msgspec
import pytest

from mserve_handlers.diagnosis import Recurrence, diagnose


def on_load(*statements):
    return "def handle(data, context):\n" + "".join(f"    {line}\n" for line in statements)


def library(name, version, source):
    record = f"{name}-{version}.dist-info"
    return {
        f"{name}/__init__.py": source,
        f"{record}/METADATA": f"Name: {name}\nVersion: {version}\n",
        f"{record}/top_level.txt": name,
    }


def test_broken_library_is_named_with_the_chain_that_reached_it(load):
    installed = library("explainer", "0.6", "import os\nimport plotter\n")
    installed |= library("plotter", "3.1", "raise OSError('libfreetype.so.6: cannot open')\n")
    outcome = load({"handler.py": "\n\nimport explainer\n"}, installed=installed)
    assert outcome.summary == "OSError: libfreetype.so.6: cannot open"
    assert outcome.location == "handler.py:1 in <module>"
    assert [link.partition(": ")[0] for link in outcome.chain] == [
        "handler.py:1",
        "explainer/__init__.py:2",
        "plotter/__init__.py:1",
    ]
    assert "plotter 3.1 is installed but fails" in outcome.remedy
    assert outcome.recurrence == "certain"


@pytest.mark.parametrize("ending", ["from error", "from None", ""])
def test_rewrapped_import_error_gives_its_first_cause(load, ending):
    lazy = f"""
        import importlib
        def __getattr__(name):
            try:
                return importlib.import_module("lazy.models")
            except Exception as error:
                raise RuntimeError("Could not import " + name) {ending}
    """
    installed = library("lazy", "5.0", lazy) | {"lazy/models.py": "import cv2_absent\n"}
    outcome = load({"handler.py": "from lazy import Model"}, installed=installed)
    assert outcome.summary == "ModuleNotFoundError: No module named 'cv2_absent'"
    assert outcome.chain == [
        "handler.py:1: from lazy import Model",
        "lazy/models.py:1: import cv2_absent",
    ]
    assert "lazy 5.0 needs cv2_absent" in outcome.remedy


def test_failed_fallback_import_is_blamed_itself(load):
    source = "try:\n    import first_choice\nexcept ImportError:\n    import second_choice\n"
    assert "second_choice" in load({"handler.py": source}).summary


def test_version_mismatch_between_libraries_names_both(load):
    installed = library("upper", "1.0", "from lower import gone") | library("lower", "2.0", "")
    outcome = load({"handler.py": "import upper"}, installed=installed)
    assert "upper 1.0 does not work with lower 2.0" in outcome.remedy


@pytest.mark.parametrize(
    "source, remedy",
    [
        ("import mmseg", "pip install mmsegmentation"),
        ("from lower import gone", "lower 2.0 does not have gone"),
        ("import lower.gone", "lower 2.0 does not have lower.gone"),
        ("import lower\nlower.gone()", "lower 2.0 does not have gone"),
        ("from . import helper", "without the leading dot"),
        ("from shop.helper import x", "--keep-folders"),
        ("import nested", "Import it as lib.nested"),
        ("import lib.nestd", "nearest names are: lib/nested.py"),
        ("from token import mint", "token.py has the name of another module"),
        ("import sys\nsys.exit(2)", "__main__"),
        (on_load("open('weight.pt')"), "nearest names are: weights.pt"),
        (on_load("open('/no/such/weights.pt')"), "The archive has weights.pt"),
    ],
)
def test_known_failures_come_with_their_remedy(load, source, remedy):
    files = dict.fromkeys(["helper.py", "lib/nested.py", "token.py", "weights.pt"], "")
    outcome = load(files | {"handler.py": source}, installed=library("lower", "2.0", ""))
    assert remedy in outcome.remedy
    assert remedy in outcome.text


def test_syntax_error_points_at_its_own_line(load):
    outcome = load({"handler.py": "import helper", "helper.py": "x = 1\ndef (:\n"})
    assert outcome.location.startswith("helper.py:2")
    assert outcome.recurrence == "certain"


def test_location_is_the_deepest_frame_of_the_models_own(load):
    outcome = load({"handler.py": on_load("import json", "json.loads('{')")})
    assert outcome.location == "handler.py:3 in handle"
    assert (outcome.chain, outcome.recurrence) == ([], "unknown")
    assert "decoder.py" in outcome.traceback
    assert "decoder.py" not in outcome.text


def test_wrapped_network_error_may_pass(load):
    source = on_load("raise OSError('no weights') from ConnectionRefusedError()")
    assert load({"handler.py": source}).recurrence == "passing"


def test_torchs_own_errors_are_recognised(tmp_path):
    import torch

    pickled = io.BytesIO()
    torch.save(torch.nn.Linear(1, 1), pickled)
    (tmp_path / "model.pt").write_bytes(pickled.getvalue())
    attempts = {
        "weights_only=False": lambda: torch.load(tmp_path / "model.pt"),
        "nearest names are: model.pt": lambda: torch.jit.load(tmp_path / "modle.pt"),
        "--model-file": lambda: torch.jit.load(tmp_path / "model.pt"),
        "do not fit": lambda: torch.nn.Linear(1, 1).load_state_dict({}),
    }
    for remedy, attempt in attempts.items():
        with pytest.raises(Exception) as caught:
            attempt()
        diagnosis = diagnose(caught.value, tmp_path)
        assert remedy in diagnosis.remedy
        assert diagnosis.recurrence is Recurrence.CERTAIN


class Unprintable(Exception):
    def __str__(self):
        raise ValueError


@pytest.mark.parametrize("error", [Unprintable(), ValueError("\udcff" + "x" * 10**6)])
def test_any_error_gives_a_short_diagnosis_that_can_be_sent(error, tmp_path):
    diagnosis = diagnose(error, tmp_path)
    assert diagnosis.summary.startswith(type(error).__name__)
    assert len(msgspec.json.encode(diagnosis)) < 30_000
