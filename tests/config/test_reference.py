import re
from pathlib import Path

from mserve.config import kinds, reference
from mserve.config.settings import SERVER_SPECS, Settings

ROOT = Path(__file__).parents[2]


def test_generated_files_are_current():
    for file, text in reference.render(ROOT).items():
        assert file.read_text(encoding="utf-8") == text, "Run python -m mserve.config.reference"


def test_every_line_of_the_example_works_and_shows_the_true_default(load):
    for spec in SERVER_SPECS.values():
        if spec.kind is kinds.FILE:
            Path(spec.example).touch()
        elif spec.kind is kinds.FOLDER:
            Path(spec.example).mkdir()
    example = (ROOT / reference.EXAMPLE).read_text(encoding="utf-8")
    loaded = load(re.sub(r"(?m)^#(?=\w)", "", example))
    assert loaded.warnings == []
    for spec in SERVER_SPECS.values():
        is_default = getattr(loaded.settings, spec.attribute) == getattr(Settings(), spec.attribute)
        assert is_default != bool(spec.example), spec.key


def test_the_manuals_properties_load(load):
    manual = (ROOT / reference.MANUAL).read_text(encoding="utf-8")
    [sample] = re.findall(r"```properties\n(.*?)```", manual, re.DOTALL)
    loaded = load(sample, environ={"SHOP_ORIGIN": "https://shop.example"})
    assert loaded.warnings == []
    assert loaded.settings.models["sentiment"]["1.0"]["batchSize"] == 16
