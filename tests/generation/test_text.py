import functools

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from transformers import AutoTokenizer

from mserve_handlers.errors import PredictionException
from mserve_handlers.huggingface.generation.parameters import Sampling, read_parameters
from mserve_handlers.huggingface.generation.text import Detokenizer, StopFilter

load_tokenizer = functools.cache(AutoTokenizer.from_pretrained)
FRAGMENTS = [
    "a",
    " the",
    " ",
    "\n",
    "é",
    "日本",
    "🙂",
    " .",
    " n't",
    " ' ",
    " 's",
    "</s>",
    "<|endoftext|>",
]


@pytest.mark.parametrize("model", ["gpt", "t5"])
@given(
    fragments=st.lists(st.sampled_from(FRAGMENTS), max_size=12),
    cut=st.integers(1, 30),
    tidy=st.booleans(),
)
def test_pieces_add_up_to_the_whole_text(folder_of, model, fragments, cut, tidy):
    tokenizer = load_tokenizer(folder_of(model))
    tokens = tokenizer.encode("".join(fragments))[:cut]
    detokenizer = Detokenizer(tokenizer, [], tidy)
    pieces = [detokenizer.add(token, at == len(tokens)) for at, token in enumerate(tokens, 1)]
    whole = tokenizer.decode(tokens, skip_special_tokens=True, clean_up_tokenization_spaces=False)
    assert "".join(pieces) == (tokenizer.clean_up_tokenization(whole) if tidy else whole)


@given(
    st.lists(st.text("abc", max_size=3), min_size=1),
    st.lists(st.text("abc", min_size=1, max_size=4)),
)
def test_stopping_does_not_depend_on_how_the_text_is_split(pieces, stops):
    stopper, text = StopFilter(stops, keep_stop=False), ""
    for at, piece in enumerate(pieces, 1):
        if not stopper.has_stopped:
            text += stopper.add(piece, at == len(pieces))
    assert text == StopFilter(stops, keep_stop=False).add("".join(pieces), is_last=True)
    assert not any(stop in text for stop in stops)


@settings(max_examples=200)
@given(
    st.dictionaries(
        st.sampled_from([*Sampling.__struct_fields__, "other"]),
        st.none() | st.booleans() | st.integers() | st.floats() | st.text() | st.lists(st.text()),
        max_size=3,
    )
)
def test_any_parameters_are_read_or_refused_by_name(parameters):
    try:
        sampling = read_parameters(parameters, Sampling, {})
    except PredictionException as refusal:
        assert any(name in refusal.message for name in parameters)
    else:
        assert sampling.options().get("temperature", 1) > 0
        assert 0 <= sampling.order_fields(1)["seed"] < 2**64
