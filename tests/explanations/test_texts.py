import subprocess
import sys

import pytest
import torch
from captum.attr import LayerIntegratedGradients
from hypothesis import given, settings
from hypothesis import strategies as st
from transformers import (
    AutoModelForMaskedLM,
    AutoModelForQuestionAnswering,
    AutoModelForSequenceClassification,
    AutoModelForTokenClassification,
    AutoTokenizer,
)

from mserve_handlers.huggingface.checkpoint import Checkpoint
from mserve_handlers.huggingface.explain import Explainer
from mserve_handlers.huggingface.explain.words import find_words
from mserve_handlers.huggingface.settings import Settings
from tests.media.served import SENTIMENT, Served, as_body, download, finish, refusal
from tests.support.server import together

TEXT = "Unbelievably tedious Zürich melodrama"
CLASSIFIER = AutoModelForSequenceClassification
BART = {"decoder_layers": 1, "decoder_attention_heads": 2, "init_std": 0.2}


def explainer(folder, task="text-classification", **options):
    checkpoint = Checkpoint(folder, torch.device("cpu"), trust_remote_code=False)
    built = Explainer(checkpoint, Settings(task=task, **options))

    def explain(inputs, **parameters):
        body = as_body({"inputs": inputs, "parameters": parameters})
        return finish(built.explain({"body": body}, None))

    return explain


def captum(folder, auto_class, parts, pick):
    """Captum's result in one pass: a sum for each word, and the delta."""
    model, tokenizer = auto_class.from_pretrained(folder), AutoTokenizer.from_pretrained(folder)
    encoded = tokenizer(*parts, return_tensors="pt")
    ids = encoded["input_ids"]
    blank = tokenizer.eos_token_id if tokenizer.pad_token_id is None else tokenizer.pad_token_id
    owners = list(zip(encoded.sequence_ids(), encoded.word_ids(), strict=True))
    baseline = ids.masked_fill(torch.tensor([part is not None for part, _ in owners]), blank)
    types = (
        {"token_type_ids": encoded["token_type_ids"]} if model.config.model_type == "bert" else {}
    )

    def forward(rows):
        return pick(model(rows, attention_mask=torch.ones_like(rows), **types))

    layer = model.get_input_embeddings()
    values, delta = LayerIntegratedGradients(forward, layer).attribute(
        ids, baseline, return_convergence_delta=True
    )
    sums = {}
    for owner, value in zip(owners, values[0].sum(-1).tolist(), strict=True):
        if owner[0] is not None:
            sums[owner] = sums.get(owner, 0) + value
    return list(sums.values()), delta.item()


@pytest.mark.parametrize("model_type", ["bert", "distilbert", "roberta"])
def test_importances_are_captums_own_summed_by_word(tiny, model_type):
    folder = tiny(CLASSIFIER, model_type)
    reply = explainer(folder, explain_chunk_tokens=70)(TEXT, target=2)
    importances, delta = captum(folder, CLASSIFIER, [TEXT], lambda output: output.logits[:, 2])
    assert reply["words"] == TEXT.split()
    assert reply["importances"] == pytest.approx(importances, abs=1e-5)
    assert max(map(abs, importances)) > 0.01
    # RoBERTa moves a padding token's position, so Captum's delta is from another baseline.
    if model_type != "roberta":
        assert reply["delta"] == pytest.approx(delta, abs=1e-4)


@pytest.mark.parametrize(
    ("model_type", "config"),
    [("roberta", {}), ("gpt2", {}), ("bart", BART), ("longformer", {"attention_window": 16})],
)
def test_importances_add_up_to_the_change_in_the_logit(tiny, model_type, config):
    reply = explainer(tiny(CLASSIFIER, model_type, **config))(TEXT, steps=80)
    change = reply["logit"] - reply["baseline_logit"]
    assert abs(change) > 0.01
    assert sum(reply["importances"]) == pytest.approx(change, rel=0.02)
    assert sum(reply["importances"]) - change == pytest.approx(reply["delta"], abs=1e-5)


def test_a_pair_is_explained_with_its_token_types(tiny):
    folder = tiny(CLASSIFIER)
    reply = explainer(folder)({"text": "Who sang?", "text_pair": TEXT}, target="label_1")
    parts = ["Who sang?", TEXT]
    importances, _ = captum(folder, CLASSIFIER, parts, lambda output: output.logits[:, 1])
    assert reply["importances"] == pytest.approx(importances, abs=1e-5)


def test_a_word_label_defaults_to_an_entity_and_can_be_chosen(tiny):
    labels = {0: "O", 1: "B-LOC", 2: "B-PER"}
    folder = tiny(AutoModelForTokenClassification, id2label=labels)
    explain = explainer(folder, "token-classification")
    assert explain(TEXT)["target"]["label"] != "O"
    reply = explain(TEXT, target={"word": "Zürich", "label": "B-LOC"})
    token = AutoTokenizer.from_pretrained(folder)(TEXT).word_to_tokens(2).start
    importances, _ = captum(
        folder, AutoModelForTokenClassification, [TEXT], lambda out: out.logits[:, token, 1]
    )
    assert reply["target"] == {"word": 2, "label": "B-LOC"}
    assert reply["importances"] == pytest.approx(importances, abs=1e-5)
    assert "Oslo" in refusal(explain(TEXT, target={"word": "Oslo"}))
    assert "from 0 to 3" in refusal(explain(TEXT, target={"word": 4}))


def test_an_answer_is_explained_by_its_start_and_end_together(tiny):
    folder = tiny(AutoModelForQuestionAnswering, num_labels=2)
    explain = explainer(folder, "question-answering")
    parts = ["Who sang?", "Anna Berg sang it"]
    reply = explain({"question": parts[0], "context": parts[1]}, target="Anna Berg")
    importances, _ = captum(
        folder,
        AutoModelForQuestionAnswering,
        parts,
        lambda output: output.start_logits[:, 5] + output.end_logits[:, 6],
    )
    assert reply["target"] == {"answer": "Anna Berg", "start": 0, "end": 9}
    assert reply["words"][reply["question_words"] :] == parts[1].split()
    assert reply["importances"] == pytest.approx(importances, abs=1e-5)

    long = {"question": parts[0], "context": "It rained. " * 100 + parts[1]}
    last = explain(long, target="sang it", steps=2)["words"]
    assert (last[:3], last[-4:]) == (["Who", "sang", "?"], parts[1].split())
    found = explain(long, steps=2)["target"]
    assert long["context"][found["start"] : found["end"]] == found["answer"]
    assert "not in the context" in refusal(explain(long, target="Carl"))


def test_each_step_is_one_bounded_chunk_and_leaves_no_state_behind(tiny):
    served = Served(tiny(CLASSIFIER), explain_chunk_tokens=40, accelerate=False)
    alone = [served.explain(text) for text in (TEXT, "Fine.")]
    sizes = []

    def note(module, arguments):
        if isinstance(module, torch.nn.Embedding):
            sizes[-1].append(arguments[0].numel())

    pending = dict(enumerate(served.start(TEXT, "Fine.", explain="True")))
    replies = {}
    with torch.nn.modules.module.register_module_forward_pre_hook(note):
        while pending:
            for index, steps in list(pending.items()):
                sizes.append([])
                try:
                    next(steps.work)
                except StopIteration as end:
                    replies[index] = end.value
                    del pending[index]
                assert torch.is_grad_enabled()
    assert [replies[0], replies[1]] == alone
    assert 30 < max(size for step in sizes for size in step) <= 40
    assert max(map(len, sizes)) <= 9  # Three tables, in the passes that begin an explanation.


def test_bad_requests_are_refused_with_their_cause(tiny):
    explain = explainer(tiny(CLASSIFIER))
    for target in (3, -1, True, 1.0, "happy", [0]):
        assert "LABEL_2" in refusal(explain(TEXT, target=target))
    for steps in (0, 1001, "5"):
        assert "from 1 to 1000" in refusal(explain(TEXT, steps=steps))
    assert "steps, target, truncation" in refusal(explain(TEXT, top_k=2))
    assert "one input" in refusal(explain([TEXT, TEXT]))
    assert "no tokens" in refusal(explain("\u200b"))
    assert "at most 66" in refusal(explain("word " * 100))
    huge = dict.fromkeys(("text", "text_pair"), "word " * 200_000)
    assert len(explain(huge, truncation=True, steps=1)["words"]) == 63


def test_a_zero_shot_model_is_explained_on_a_pair(tiny):
    folder, pair = tiny(CLASSIFIER), {"text": TEXT, "text_pair": "It is a film."}
    explain = explainer(folder, "zero-shot-classification")
    assert explain(pair, steps=2) == explainer(folder)(pair, steps=2)
    assert "text_pair" in refusal(explain(TEXT))


def test_a_task_without_explanations_says_so(tiny):
    with pytest.raises(Exception, match="task is fill-mask") as raised:
        explainer(tiny(AutoModelForMaskedLM), "fill-mask")(TEXT)
    assert raised.value.error_code == 501


@pytest.fixture(scope="module", params=[SENTIMENT, "FacebookAI/roberta-base"])
def tokenizer(request):
    return AutoTokenizer.from_pretrained(download(request.param, weights=False))


@settings(max_examples=100)
@given(text=st.text(max_size=30))
def test_every_token_is_in_one_word_spelled_as_sent(tokenizer, text):
    encoding = tokenizer(text).encodings[0]
    words = find_words(encoding, [text])
    assert [i for word in words for i in word.tokens] == list(range(1, len(encoding.ids) - 1))
    assert all(text[word.start : word.end] == word.text for word in words)


def test_a_real_model_is_explained_through_the_server(server):
    server.start(f"sentiment={download(SENTIMENT)}")

    def call(route):
        body = {"text": "The plot was dreadful.", "target": "NEGATIVE"}
        options = {"json": body} if route == "explanations" else {"data": "Superb."}
        return server.inference.post(f"/{route}/sentiment", **options).json()

    explanation, *predictions = together(call, ["explanations", *["predictions"] * 4])
    assert {reply[0][0]["label"] for reply in predictions} == {"POSITIVE"}
    by_word = dict(zip(explanation["words"], explanation["importances"], strict=True))
    assert max(by_word, key=by_word.get) == "dreadful"
    bad = {"inputs": "Fine.", "parameters": {"target": 7}}
    assert server.inference.post("/explanations/sentiment", json=bad).status_code == 400


def test_captum_is_not_imported_with_the_handlers():
    modules = ("handler", "explain", "example.handler", "tasks.image_classification")
    imports = ", ".join(f"mserve_handlers.huggingface.{name}" for name in modules)
    code = f"import sys, {imports}; print('captum' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"
