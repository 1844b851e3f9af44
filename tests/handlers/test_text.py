from threading import Thread

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from mserve_handlers.errors import HandlerError, PredictionException
from mserve_handlers.text.classifier import TextClassifier
from mserve_handlers.text.tokens import CLEANUP_REGEX, basic_english, remove_html

MODEL_FILE = """
import torch

class Bag(torch.nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.embedding = torch.nn.EmbeddingBag(5, 4)
        self.head = torch.nn.Linear(4, 2)

    def forward(self, ids, offsets):
        return self.head(self.embedding(ids, offsets))
"""
VOCABULARY = {"<unk>": 0, "good": 1, "bad": 2, "cafe": 3, "good cafe": 4}


@pytest.fixture
def context(tmp_path, make_context):
    (tmp_path / "bag_model.py").write_text(MODEL_FILE)
    torch.save(VOCABULARY, tmp_path / "source_vocab.pt")
    return make_context(modelFile="bag_model.py")


@pytest.fixture
def handler(context):
    handler = TextClassifier()
    handler.lig = None
    handler.initialize(context)
    return handler


def test_text_is_cleaned_and_cut_into_ngrams(handler):
    ids, words = handler.preprocess([{"body": "<b>Don't</b>&nbsp; GOOD Café!".encode()}])
    assert words == ["do", "not", "good", "cafe"]
    assert ids.tolist() == [0, 0, 1, 3, 0, 0, 4]
    assert basic_english('It\'s "so";(ok).') == ["it", "'", "s", "so", "(", "ok", ")", "."]


def test_a_batch_gives_the_answers_of_its_requests_alone(handler, context, call):
    texts = "good cafe", "", b"bad bad bad"
    alone = [call(handler.handle, context, text)[0] for text in texts]
    assert call(handler.handle, context, *texts) == [pytest.approx(answer) for answer in alone]
    assert alone[0] != alone[2]


def test_every_text_of_a_batch_is_explained(handler, context, call):
    good, bad = call(handler.handle, context, "good cafe", "bad", explain="True")
    assert (good["words"], bad["words"]) == (["good", "cafe"], ["bad"])
    assert good["importances"] != bad["importances"]


@pytest.mark.parametrize("body", [b"\xff", [1, 2]])
def test_what_is_not_text_is_the_callers_fault(body, handler, context, call):
    with pytest.raises(PredictionException, match="UTF-8 text"):
        call(handler.handle, context, body)


def test_a_missing_vocabulary_names_the_fix(context, tmp_path):
    (tmp_path / "source_vocab.pt").unlink()
    with pytest.raises(HandlerError, match="--extra-files"):
        TextClassifier().initialize(context)


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.text("<>&;a#1\n"))
def test_removing_html_by_line_matches_the_plain_pattern(text):
    assert remove_html(text) == CLEANUP_REGEX.sub("", text)


def test_the_batch_streamer_yields_a_text_for_each_prompt_and_can_be_reused():
    from mserve_handlers.batch_streamer import TextIteratorStreamerBatch

    class Digits:
        def decode(self, ids):
            return "".join(f"{id} " for id in ids)

    def generate():
        streamer.put(torch.tensor([[8, 8], [9, 9]]))
        streamer.put(torch.tensor([1, 2]))
        streamer.put(torch.tensor([3, 4]))
        streamer.end()

    streamer = TextIteratorStreamerBatch(Digits(), 2, skip_prompt=True, timeout=20)
    for _ in range(2):
        Thread(target=generate).start()
        columns = zip(*streamer, strict=True)
        assert ["".join(part["text"] for part in own) for own in columns] == ["1 3 ", "2 4 "]
