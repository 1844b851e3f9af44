import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mserve_handlers.errors import HandlerError
from mserve_handlers.labels import load_label_mapping, map_class_to_label

CLEAN = '{"0": "café", "1": " "}'


def load(folder, content):
    (folder / "index_to_name.json").write_bytes(content)
    return load_label_mapping(folder / "index_to_name.json")


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.encode(),
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        '\r\n{" 0": "café",\r\n"1 ": " "}\r\n\r\n'.encode(),
        '{"0": ["n01", "café"], "1": ["n02", " "]}'.encode(),
        '{"object_type_names": ["café", " "]}'.encode(),
        '["café", " "]'.encode(),
        '{"café": 0, " ": 1}'.encode(),
    ],
)
def test_every_usual_form_gives_the_same_labels(tmp_path, content):
    assert load(tmp_path, content) == {"0": "café", "1": " "}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b'{\n"0": "cat",\n}', "line [23]"),
        (CLEAN.encode("cp1252"), "UTF-8"),
        (b'{"0": "cat", "1": null}', "label of '1'"),
        (b'{"0": 1, "1": 0}', "label of '0'"),
    ],
)
def test_a_file_that_cannot_be_read_names_the_cause(tmp_path, content, cause):
    with pytest.raises(HandlerError, match=rf"index_to_name.json.*{cause}"):
        load(tmp_path, content)


def test_the_file_is_optional(tmp_path):
    assert load_label_mapping(tmp_path / "index_to_name.json") is None
    assert map_class_to_label([[0.1, 0.9]]) == [{"0": 0.1, "1": 0.9}]


def test_a_class_without_a_label_is_named():
    with pytest.raises(HandlerError, match="class 0"):
        map_class_to_label([[0.1, 0.9]], {"1": "cat", "2": "dog"})


@settings(derandomize=True, max_examples=60, deadline=None)
@given(
    st.recursive(
        st.none() | st.integers(0, 3) | st.text(max_size=2),
        lambda inner: st.lists(inner) | st.dictionaries(st.text("01a ", max_size=2), inner),
        max_leaves=5,
    )
)
def test_any_json_gives_text_labels_or_a_clear_error(tmp_path_factory, document):
    try:
        labels = load(tmp_path_factory.getbasetemp(), json.dumps(document).encode())
    except HandlerError:
        return
    assert all(isinstance(text, str) for pair in labels.items() for text in pair)
