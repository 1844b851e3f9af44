import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mserve_archiver.scan import libraries_to_preload

TORCH = ("torch",)
SET = "os.environ['OMP_NUM_THREADS'] = '1'"


@pytest.mark.parametrize(
    "source, libraries",
    [
        ("import json", ()),
        ("import numpy as np, torch.nn", ("numpy", "torch")),
        ("def load():\n    from transformers import pipeline", ("transformers",)),
        ("from shop import models", ("torchvision",)),
        ("if TYPE_CHECKING:\n    import torch", ()),
        ("from ts.context import Context", ()),
        ("from ts.torch_handler.base_handler import BaseHandler", TORCH),
        ("from ts.torch_handler.vision_handler import VisionHandler", ("torch", "torchvision")),
        ("from ts.torch_handler import image_classifier", ("torch", "torchvision")),
        ("a = os.environ['A']\nb = os.environ.get('B', sys.path[0])\nimport torch", TORCH),
        (f"import torch\n{SET}\nimport numpy", ("numpy", "torch")),
        (f"import torch\ndef load():\n    {SET}", TORCH),
        (f"{SET}\nimport torch", ()),
        (f"import torch\n{SET}\nimport transformers", ()),
        (f"def load():\n    import torch\n{SET}", ()),
        ("import prepare\nimport torch", ()),
        ("from os import environ\nenviron.setdefault('A', '1')\nimport torch", ()),
        ("os.environ |= {'A': '1'}\nimport torch", ()),
        ("sys.path.insert(0, 'vendor')\nimport torch", ()),
        ("sys.path = ['vendor'] + sys.path\nimport torch", ()),
        ("import torch\ndef (:", ()),
        ("\ufeff# é\r\nimport torch\r\n", TORCH),
    ],
)
def test_libraries_follow_from_the_source(project, source, libraries):
    package = {"shop/models.py": "from . import layers", "shop/layers.py": "import torchvision"}
    folder = project({"handler.py": source, "prepare.py": f"import handler\n{SET}", **package})
    assert libraries_to_preload(folder, "handler:handle").possible == libraries


@pytest.mark.parametrize(
    "file, libraries",
    [("numpy/__init__.py", ()), ("tqdm.py", ()), ("random.py", ()), ("tokenizers/a.json", TORCH)],
)
def test_own_copy_of_a_library_needs_a_fresh_interpreter(project, file, libraries):
    folder = project({"handler.py": "import torch", file: ""})
    assert libraries_to_preload(folder, "handler.py").possible == libraries


def test_import_inside_a_function_is_possible_but_not_certain(project):
    folder = project({"handler.py": "import numpy\ndef load():\n    import torch\n"})
    assert libraries_to_preload(folder, "handler.py") == (("numpy",), ("numpy", "torch"))


def test_builtin_handler_and_model_file_count(project):
    manifest = '{"model": {"modelFile": "net.py"}}'
    folder = project({"MAR-INF/MANIFEST.json": manifest, "net.py": "import transformers"})
    assert libraries_to_preload(folder, "base_handler").certain == ("torch", "transformers")


FRAGMENTS = ["import ", "from ", ".", "h", "torch", "*", "\n", " ", "(", "\0", ":", "/", "x" * 300]
fragments = st.lists(st.sampled_from(FRAGMENTS), max_size=8).map("".join)


@settings(derandomize=True, max_examples=200, deadline=None, database=None)
@given(source=fragments, handler=st.just("h") | fragments)
def test_scan_never_raises(source, handler):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "h.py").write_text(source)
        assert set(libraries_to_preload(Path(folder), handler).possible) <= {"torch"}
