import pytest

MINE = "def handle(data, context):\n    return ['mine']\n"


def handler_class(name, base=""):
    return (
        f"class {name}({base}):\n"
        "    def initialize(self, context): pass\n"
        f"    def handle(self, data, context): return ['{name}']\n"
    )


@pytest.mark.parametrize(
    "file, spec",
    [
        ("entry.py", "entry"),
        ("entry.py", "src/entry.py"),
        ("entry.py", "src\\entry.py:handle"),
        ("my-entry.v2.py", "my-entry.v2.py"),
        ("shop/entry.py", "shop.entry"),
        ("shop/entry.py", "shop/entry.py"),
        ("shop/__init__.py", "shop"),
        ("code/inference.py", "code/inference.py"),
        ("image_classifier.py", "image_classifier"),
    ],
)
def test_every_spelling_finds_the_archives_file(load, file, spec):
    assert load({file: MINE}, spec).reply == ["mine"]


def test_function_is_first_called_without_data(load):
    source = "calls = []\ndef go(data, context):\n    calls.append(data)\n    return calls\n"
    assert load({"handler.py": source}, "handler:go").reply == [None, [{}]]


def test_handle_is_looked_up_after_initialize(load):
    source = """
        class Late:
            raw_bodies = True
            async def initialize(self, context):
                self.handle = lambda data, context: [open("word.txt").read()]
    """
    outcome = load({"handler.py": source, "word.txt": "late"})
    assert (outcome.reply, outcome.raw_bodies) == (["late"], True)


def test_evident_class_is_chosen_among_several(load):
    source = (
        "import logging\nclass Net: pass\nclass Sink(logging.Handler): pass\n"
        + handler_class("Base")
        + handler_class("Leaf", "Base")
    )
    assert load({"handler.py": source}).reply == ["Leaf"]


def test_rival_classes_must_be_named(load):
    files = {"handler.py": handler_class("One") + handler_class("Two")}
    assert "--handler handler.py:One" in load(files).summary
    assert load(files, "handler.py:Two").reply == ["Two"]
    assert "no function or class named 'Three'" in load(files, "handler:Three").summary


def test_unknown_name_falls_back_to_a_lone_class_with_a_warning(load):
    outcome = load({"handler.py": handler_class("Only")}, "handler:entry")
    assert outcome.reply == ["Only"]
    assert "'entry'" in outcome.log


def test_imported_class_serves_only_if_the_file_defines_nothing(load):
    files = {"base.py": handler_class("Base"), "handler.py": "from base import Base\n"}
    assert load(files).reply == ["Base"]
    files["handler.py"] += "def handel(data, context): pass\n"
    assert "It defines: handel" in load(files).summary


@pytest.mark.parametrize(
    "source, complaint",
    [
        ("handle = 3", "is a int"),
        ("def handle(data): pass", "two arguments"),
        ("class A:\n def __init__(self, path): pass\n def handle(s, d, c): pass", "without arg"),
        ("class A:\n def initialize(self): pass\n def handle(s, d, c): pass", "initialize(self, c"),
        ("class A:\n def initialize(self, context): pass", "needs a method handle"),
    ],
)
def test_misshapen_entry_point_is_explained(load, source, complaint):
    outcome = load({"handler.py": source})
    assert complaint in outcome.summary
    assert outcome.recurrence == "certain"


@pytest.mark.parametrize(
    "name, proof", [("token", "NAME"), ("colorsys", "rgb_to_hsv"), ("yaml", "safe_load")]
)
def test_handler_named_like_another_module_hides_nothing(load, name, proof):
    assert load({f"{name}.py": f"from {name} import {proof}\n{MINE}"}, f"{name}.py").reply == [
        "mine"
    ]


def test_own_module_beats_one_that_the_process_had_imported(load):
    files = {"msgspec.py": MINE, "handler.py": "from msgspec import handle"}
    assert load(files).reply == ["mine"]


@pytest.mark.parametrize("spec", ["json", "json.py", "yaml", "handlr.py", "../site/out.py", ""])
def test_absent_handler_is_reported_as_absent(load, spec):
    outcome = load({"handler.py": MINE}, spec, installed={"out.py": MINE})
    assert "is not in the archive" in outcome.summary
    assert "handler.py" in outcome.summary


def test_handler_may_be_an_installed_module(load):
    assert load({}, "toolkit.entry", installed={"toolkit/entry.py": MINE}).reply == ["mine"]


def test_vendor_handler_is_refused_by_name(load):
    assert "vLLM" in load({}, "vllm_handler").summary


def test_import_error_in_the_handler_is_not_masked_by_a_builtin(load):
    outcome = load({"image_classifier.py": "import absent_pkg"}, "image_classifier")
    assert outcome.summary == "ModuleNotFoundError: No module named 'absent_pkg'"
