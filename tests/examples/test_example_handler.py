import json
import logging
import re

import pytest
import torch
import transformers
from captum.attr import LayerIntegratedGradients
from hypothesis import given, settings
from hypothesis import strategies as st

from mserve_handlers.diagnosis import diagnose
from mserve_handlers.errors import HandlerError, PredictionException
from mserve_handlers.huggingface.example.handler import ExampleHandler
from mserve_handlers.huggingface.example.requests import read_request
from tests.media.served import SENTIMENT, Served, download, refusal, save_tiny, transformer_sizes

TEXT = "The unforgivable weather spoiled our trip."
LENGTH = 24
HEADS = {
    "sequence_classification": transformers.AutoModelForSequenceClassification,
    "token_classification": transformers.AutoModelForTokenClassification,
    "question_answering": transformers.AutoModelForQuestionAnswering,
}


@pytest.fixture(scope="module")
def tokenizer():
    return transformers.AutoTokenizer.from_pretrained(download(SENTIMENT, weights=False))


@pytest.fixture
def archive(tmp_path, tokenizer, monkeypatch):
    """Saves an old archive, with its numbers as strings, and gives the plain model."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))

    def save(mode, labels=None, **setup):
        classes = 2 if mode == "question_answering" else 3
        config = transformer_sizes(vocab_size=len(tokenizer), num_labels=classes)
        save_tiny(tmp_path, HEADS[mode], "bert", tokenizer, **config)
        setup = {"mode": mode, "max_length": str(LENGTH), "captum_explanation": True} | setup
        (tmp_path / "setup_config.json").write_text(json.dumps(setup), "utf-8-sig")
        if labels:
            (tmp_path / "index_to_name.json").write_text(json.dumps(labels))
        return HEADS[mode].from_pretrained(tmp_path)

    return save


def padded(tokenizer, *parts):
    options = {"padding": "max_length", "truncation": True, "max_length": LENGTH}
    encoded = tokenizer(*parts, return_tensors="pt", **options)
    return encoded["input_ids"], encoded["attention_mask"]


def captum(model, tokenizer, parts, target, output=0):
    ids = torch.tensor([tokenizer.encode(*parts)])
    baseline = ids * ((ids == tokenizer.cls_token_id) | (ids == tokenizer.sep_token_id))
    method = LayerIntegratedGradients(lambda rows: model(rows)[output], model.bert.embeddings)
    values, delta = method.attribute(ids, baseline, target, return_convergence_delta=True)
    sums = values[0].sum(-1)
    return {
        "words": tokenizer.convert_ids_to_tokens(ids[0]),
        "importances": pytest.approx((sums / sums.norm()).tolist(), abs=1e-4),
        "delta": pytest.approx(delta.item(), abs=1e-4),
    }


def test_classification_gives_bare_labels_and_captums_importances(archive, tmp_path, tokenizer):
    names = {"0": "Low", "1": "Middle", "2": "High"}
    model = archive("sequence_classification", names)
    served = Served(tmp_path, ExampleHandler)
    texts = [TEXT, "No.", "Fine & dandy + more", "long " * 500]
    labels = [names[str(int(model(*padded(tokenizer, t)).logits.argmax()))] for t in texts]
    bad, *replies = served.batch('{"text": "cut off', *texts, {"text": TEXT}, str({"text": TEXT}))
    assert replies == [*labels, labels[0], labels[0]]
    assert "neither JSON nor" in refusal(bad)
    (reply,) = served.batch({"text": TEXT, "target": 1}, explain="True")
    assert reply == captum(model, tokenizer, [TEXT], 1)


def test_a_token_that_the_model_lacks_is_refused(archive, tmp_path):
    archive("sequence_classification")
    larger = transformers.AutoTokenizer.from_pretrained(tmp_path)
    larger.add_tokens("<new>")
    larger.save_pretrained(tmp_path)
    assert "'<new>'" in refusal(Served(tmp_path, ExampleHandler).batch("A <new> film.")[0])


def test_token_classification_labels_padding_and_takes_a_tuple(archive, tmp_path, tokenizer):
    model = archive("token_classification", {"label_list": "[O, B-PER, B-LOC]"})
    served = Served(tmp_path, ExampleHandler)
    ids, mask = padded(tokenizer, TEXT)
    labels = [["O", "B-PER", "B-LOC"][i] for i in model(ids, mask).logits[0].argmax(-1)]
    tokens = tokenizer.convert_ids_to_tokens(ids[0])
    assert served.batch(TEXT) == [list(zip(tokens, labels, strict=True))]
    bodies = (f'{{"text": "{TEXT}", "target": ({token}, 2)}}\r\n' for token in (1, 99))
    reply, bad, default = served.batch(*bodies, TEXT, explain="True")
    assert reply == captum(model, tokenizer, [TEXT], (1, 2))
    assert "99" in refusal(bad)
    assert default["words"] == reply["words"]


def test_a_question_gets_bare_text_and_two_explanations(archive, tmp_path, tokenizer):
    model = archive("question_answering")
    served = Served(tmp_path, ExampleHandler)
    asked = {"question": "What spoiled it?", "context": TEXT}
    ids = torch.tensor([tokenizer.encode(*asked.values())])
    start, end = (logits.argmax() for logits in model(ids).to_tuple())
    answer, bad = served.batch(asked, TEXT)
    tokens = tokenizer.convert_ids_to_tokens(ids[0, start : end + 1])
    assert answer == tokenizer.convert_tokens_to_string(tokens)
    assert "question and context" in refusal(bad)
    (reply,) = served.batch(asked | {"target": 3}, explain="True")
    for output, side in enumerate(("start", "end")):
        expected = captum(model, tokenizer, asked.values(), 3, output)
        assert reply[f"importances_answer_{side}"] == expected["importances"]
        assert reply[f"delta_{side}"] == expected["delta"]


@pytest.mark.filterwarnings("ignore")  # Tracing warns at every branch.
def test_a_traced_model_predicts_but_is_not_explained(archive, tmp_path, tokenizer):
    model = archive("sequence_classification", save_mode="torchscript")
    model.config.return_dict = False
    torch.jit.trace(model, padded(tokenizer, "Any text.")).save(tmp_path / "traced.pt")
    (tmp_path / "model.safetensors").unlink()
    served = Served(tmp_path, ExampleHandler, {"model": {"serializedFile": "traced.pt"}})
    assert served.batch(TEXT) == [str(int(model(*padded(tokenizer, TEXT))[0].argmax()))]
    assert "TorchScript" in refusal(served.batch(TEXT, explain="True")[0], 501)


def test_settings_that_do_nothing_or_cannot_work_are_named(archive, tmp_path, caplog):
    archive("sequence_classification", FasterTransformer=False, num_labels="3")
    with caplog.at_level(logging.WARNING):
        Served(tmp_path, ExampleHandler, BetterTransformer=True, max_lenght=9)
    warned = [r.getMessage() for r in caplog.records if r.name.startswith("mserve")]
    assert re.fullmatch("BetterTransformer has no.*'max_lenght' has no effect.", "".join(warned))
    for change, cause in (({"mode": "summary"}, "summary"), ({"max_length": 600}, "512")):
        with pytest.raises(HandlerError, match=cause):
            Served(tmp_path, ExampleHandler, **change)
    (tmp_path / "index_to_name.json").write_text('{"0": "Only"}')
    with pytest.raises(HandlerError, match="does not name class 1"):
        Served(tmp_path, ExampleHandler)


@settings(max_examples=200)
@given(
    st.lists(st.sampled_from([*"{}[](),:'\"\\-1 ", '"text"', '"\\ud800"', "**"]), max_size=12),
    st.sampled_from(["", '{"text": ', "{" * 300]),
)
def test_a_request_is_read_or_refused(pieces, start):
    row = {"body": bytearray((start + "".join(pieces)).encode())}
    try:
        (text,) = read_request(row, None, is_question=False, is_wrapped=True).parts
    except PredictionException as error:
        assert error.error_code == 400
    else:
        assert text.strip().encode()


@pytest.mark.parametrize(
    ("removed", "statement"),
    [
        ("encode_plus", "tokenizer.encode_plus('text')"),
        ("parallelize", "model.parallelize()"),
        ("torchscript", "type(model).from_pretrained(folder, torchscript=True)"),
        ("BetterTransformer", "from optimum.bettertransformer import BetterTransformer"),
        (None, "tokenizer.encode_pluss('text')"),
    ],
)
def test_what_transformers_removed_names_the_setting(
    archive, tmp_path, tokenizer, removed, statement
):
    names = {"model": archive("token_classification"), "tokenizer": tokenizer, "folder": tmp_path}
    (file := tmp_path / "handler.py").write_text(f"def handle():\n    {statement}\n")
    exec(compile(file.read_text(), file, "exec"), names)
    with pytest.raises((AttributeError, TypeError, ImportError)) as raised:
        names["handle"]()
    remedy = diagnose(raised.value, tmp_path).remedy
    assert (f"removed {removed}" in remedy) == bool(removed)
    assert ("handlerName: huggingface_example" in remedy) == bool(removed)
