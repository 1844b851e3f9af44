"""Real models behind a real server give real clients what the libraries give one input alone."""

import numpy as np
import openai
import pytest
import torch
from huggingface_hub import InferenceClient
from sentence_transformers import CrossEncoder, SentenceTransformer
from transformers import AutoModelForQuestionAnswering, AutoTokenizer, pipeline

from mserve_archiver.hub import download
from tests.support.server import together

MODELS = {
    "entities": "dslim/bert-base-NER",
    "answers": "distilbert/distilbert-base-cased-distilled-squad",
    "masks": "distilbert/distilbert-base-uncased",
    "topics": "cross-encoder/nli-MiniLM2-L6-H768",
    "vectors": "sentence-transformers/all-MiniLM-L6-v2",
    "ranks": "cross-encoder/ms-marco-MiniLM-L6-v2",
}
TEXTS = [
    "Ada Lovelace met Charles Babbage in London.",
    "No.",
    "The Zambezi runs from Zambia to Mozambique, and Kariba's dam holds it back on the way. " * 3,
    "Café Müller, by Pina Bausch, 映画 🎬 opened in Wuppertal in 1978.",
]


@pytest.fixture(scope="module")
def folders():
    return {name: str(download(model)) for name, model in MODELS.items()}


@pytest.fixture(scope="module")
def live(new_shared_server):
    return new_shared_server().start(*(f"{name}=hf://{model}" for name, model in MODELS.items()))


def client_of(live, name):
    assert live.describe(name, customized="true")["customizedMetadata"]["path"] == "tuned"
    return InferenceClient(f"{live.inference.url}/predictions/{name}", token="unused")


def assert_same(found, expected):
    assert len(found) == len(expected)
    for one, other in zip(found, expected, strict=True):
        assert {key: one[key] for key in other} == pytest.approx(other, abs=1e-4)


def test_entities(live, folders):
    plain = pipeline("token-classification", folders["entities"], aggregation_strategy="simple")
    replies = together(client_of(live, "entities").token_classification, TEXTS)
    assert [entity.word for entity in replies[0]] == ["Ada Lovelace", "Charles Babbage", "London"]
    for text, found in zip(TEXTS, replies, strict=True):
        assert_same(found, plain(text))


def test_answers(live, folders):
    model = AutoModelForQuestionAnswering.from_pretrained(folders["answers"])
    tokenizer = AutoTokenizer.from_pretrained(folders["answers"])

    def plain(question, context):
        """Tries every span of every window that the tokenizer makes."""
        options = {"truncation": "only_second", "max_length": 384, "stride": 128}
        windows = tokenizer(question, context, return_overflowing_tokens=True, **options)
        spans = []
        for window in windows.encodings:
            with torch.inference_mode():
                output = model(torch.tensor([window.ids]))
            own = [index for index, owner in enumerate(window.sequence_ids) if owner == 1]
            starts, ends = (logits[0, [0, *own]].softmax(0)[1:].tolist() for logits in output[:2])
            spans += [
                (starts[a] * ends[b], window.offsets[own[a]][0], window.offsets[own[b]][1])
                for a in range(len(own))
                for b in range(a, min(a + 15, len(own)))
            ]
        score, start, end = max(spans)
        return {"answer": context[start:end], "score": score, "start": start, "end": end}

    asked = [
        ("Whom did Ada meet?", TEXTS[0]),
        ("When did it open?", TEXTS[3]),
        ("Where did Ada meet Babbage?", TEXTS[2] * 7 + TEXTS[0]),
    ]
    client = client_of(live, "answers")
    replies = together(lambda pair: client.question_answering(*pair), asked)
    assert [reply.answer for reply in replies] == ["Charles Babbage", "1978", "London"]
    assert_same(replies, [plain(*pair) for pair in asked])


def test_masks(live, folders):
    plain = pipeline("fill-mask", folders["masks"])
    texts = [f"{text} It was [MASK]." for text in TEXTS]
    replies = together(client_of(live, "masks").fill_mask, texts)
    for text, found in zip(texts, replies, strict=True):
        assert_same(found, plain(text))


def test_topics(live, folders):
    plain = pipeline("zero-shot-classification", folders["topics"])
    client, labels = client_of(live, "topics"), ["rivers", "Dance", "computing"]
    asked = [(text, index % 2 == 1) for index, text in enumerate(TEXTS)]
    replies = together(
        lambda one: client.zero_shot_classification(one[0], labels, multi_label=one[1]), asked
    )
    for (text, multi_label), found in zip(asked, replies, strict=True):
        expected = plain(text, labels, multi_label=multi_label)
        assert [entry.label for entry in found] == expected["labels"]
        assert [entry.score for entry in found] == pytest.approx(expected["scores"], abs=1e-4)


def test_vectors(live, folders):
    plain = SentenceTransformer(folders["vectors"], device="cpu")
    expected = plain.encode(TEXTS, batch_size=1)
    client = client_of(live, "vectors")
    assert np.stack(together(client.feature_extraction, TEXTS)) == pytest.approx(expected, abs=1e-5)
    similar = client.sentence_similarity(TEXTS[0], TEXTS[1:])
    assert similar == pytest.approx(expected[1:] @ expected[0], abs=1e-5)

    long = TEXTS[2] * 5
    refusal = live.predict("vectors", json={"inputs": long})
    assert (refusal.status_code, "at most 256" in refusal.text) == (400, True)
    cut = client.feature_extraction(long, truncate=True)
    assert cut == pytest.approx(plain.encode(long), abs=1e-5)

    embeddings = openai.OpenAI(base_url=f"{live.inference.url}/v1", api_key="unused").embeddings
    for options in ({}, {"encoding_format": "float"}):  # The client's default is base64.
        reply = embeddings.create(model="vectors", input=TEXTS, **options)
        assert np.array([row.embedding for row in reply.data]) == pytest.approx(expected, abs=1e-5)
        assert reply.usage.prompt_tokens == sum(map(len, plain.tokenizer(TEXTS)["input_ids"]))
    (short,) = embeddings.create(model="vectors", input=TEXTS[0], dimensions=8).data
    start = expected[0, :8]
    assert short.embedding == pytest.approx(start / np.linalg.norm(start), abs=1e-5)
    with pytest.raises(openai.BadRequestError, match="token ids"):
        embeddings.create(model="vectors", input=[[1, 2]])
    with pytest.raises(openai.BadRequestError, match="fill-mask"):
        embeddings.create(model="masks", input="No.")


def test_ranks(live, folders):
    plain = CrossEncoder(folders["ranks"], device="cpu")

    def rerank(query):
        request = {"model": "ranks", "query": query, "documents": TEXTS, "top_n": 3}
        return live.inference.post("/v1/rerank", json=request).json()["results"]

    queries = ["Which dam is on the Zambezi?", "dance"]
    for query, found in zip(queries, together(rerank, queries), strict=True):
        expected = plain.rank(query, TEXTS, top_k=3, batch_size=1)
        assert_same(
            found, [{"index": e["corpus_id"], "relevance_score": e["score"]} for e in expected]
        )
    assert client_of(live, "ranks").text_classification("No.")[0].label == "LABEL_0"
