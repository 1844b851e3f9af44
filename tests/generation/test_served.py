"""Real models in a real server, through the clients that users have."""

import json

import openai
import pytest
from huggingface_hub import InferenceClient

from tests.support.server import eventually, together

# The openai client calls its own completions method deprecated.
pytestmark = pytest.mark.filterwarnings("ignore:deprecated$")

PROMPT = (
    "The quick brown fox jumps over the lazy dog. The quick brown fox jumps over the lazy dog. The"
)
STORY = "The old lighthouse keeper climbed the stairs every night to light the lamp. "
ENDLESS = {"max_new_tokens": 8000, "min_new_tokens": 8000}  # It would take minutes.


def hub_client(served, model):
    return InferenceClient(f"{served.inference.url}/predictions/{model}", token="unused")


def running(served, model):
    described = served.describe(model, customized="true")["customizedMetadata"]
    return (json.loads(described) if isinstance(described, str) else described)["running"]


@pytest.mark.parametrize(
    ("model", "prefix"), [("gpt", ""), ("t5", "translate English to German: ")]
)
def test_concurrent_greedy_text_equals_transformers(served, plain, model, prefix):
    cases = [
        ("Hello", 20),
        (STORY, 5),
        ("Café prices rose, and", 12),
        (STORY * 20, 9),
        ("A dog", 1),
    ]

    def ask(case):
        return hub_client(served, model).text_generation(prefix + case[0], max_new_tokens=case[1])

    expected = [plain(model, prefix + text, max_new_tokens=count) for text, count in cases]
    assert together(ask, cases) == expected


def test_a_stream_adds_up_to_the_whole_reply(served):
    gpt = hub_client(served, "gpt")
    asked = {"prompt": "日本語の文章です。日本", "max_new_tokens": 16, "details": True}
    whole = gpt.text_generation(**asked)
    events = list(gpt.text_generation(**asked, stream=True))
    assert "".join(event.token.text for event in events) == whole.generated_text
    assert "\ufffd" not in whole.generated_text[:-1] and not whole.generated_text.isascii()
    assert events[-1].generated_text == whole.generated_text
    assert (events[-1].details.finish_reason, events[-1].details.generated_tokens) == ("length", 16)
    assert all(token.logprob <= 0 for token in whole.details.tokens)


def test_a_seed_samples_as_transformers_does(served, plain):
    options = {"max_new_tokens": 10, "temperature": 0.8, "top_p": 0.9, "repetition_penalty": 1.2}
    texts = together(
        lambda s: hub_client(served, "gpt").text_generation("I", seed=s, **options), [1, 2]
    )
    assert texts == [plain("gpt", "I", seed, do_sample=True, **options) for seed in (1, 2)]


def test_translation_and_summarization_use_the_models_settings(served, plain):
    t5 = hub_client(served, "t5")
    translated = t5.translation("The house is small.", src_lang="en", tgt_lang="fr")
    prompt = "translate English to French: The house is small."
    assert translated.translation_text == plain("t5", prompt, num_beams=4, max_length=300)

    options = {"num_beams": 2, "max_length": 10, "no_repeat_ngram_size": 2}
    summary = t5.summarization("summarize: " + STORY * 2, generate_parameters=options)
    assert summary.summary_text == plain("t5", "summarize: " + STORY * 2, **options)


def test_chat_completion_at_the_models_address(served, plain):
    messages = [{"role": "user", "content": "Name a colour."}]
    chunks = hub_client(served, "chat").chat_completion(messages, max_tokens=4, stream=True)
    text = "".join(chunk.choices[0].delta.content for chunk in chunks)
    assert text == plain("chat", messages, max_new_tokens=4)


def test_a_newcomer_does_not_wait_and_a_leaver_is_dropped(served):
    body = {"inputs": "Once", "parameters": ENDLESS, "stream": True}
    with served.predict("chat", json=body, stream=True) as long:
        lines = long.iter_lines()
        assert next(lines).startswith(b"data: ")
        assert hub_client(served, "chat").text_generation("Hello", max_new_tokens=2)
        assert running(served, "chat") >= 1
    eventually(lambda: running(served, "chat") == 0)


def test_lists_and_full_text(served):
    parameters = {"max_new_tokens": 2, "return_full_text": True}
    reply = served.predict("gpt", json={"inputs": ["One", "a+b & c"], "parameters": parameters})
    first, second = (each["generated_text"] for each in reply.json())
    assert first.startswith("One") and second.startswith("a+b & c") and len(first) > 3


def test_truncation_only_on_request(served):
    parameters = {"max_new_tokens": 1, "truncate": 8, "details": True}
    reply = served.predict("gpt", json={"inputs": "word " * 2000, "parameters": parameters})
    assert reply.json()[0]["details"]["input_length"] == 8


@pytest.mark.parametrize(
    ("model", "inputs", "parameters", "words"),
    [
        ("gpt", "a" + " a" * 1499, {}, ["1,500", "1,024"]),
        ("gpt", "a" + " a" * 999, {"max_new_tokens": 100}, ["1,000", "100 more", "1,024"]),
        ("gpt", "a" * 200_000, {}, ["200,000", "1,024"]),
        ("t5", "the " * 600, {}, ["601", "512"]),
        ("gpt", "", {}, ["empty"]),
        ("gpt", [1], {}, ['"inputs" must be']),
        ("gpt", "a", {"max_new_token": 3}, ["Did you mean max_new_tokens"]),
        ("gpt", "a", {"watermark": True}, ["'watermark' is not supported"]),
        ("gpt", "a", {"top_p": 2}, ["top_p is 2, but must be a number from 0 to 1"]),
        ("gpt", "a", {"generate_parameters": {"use_cache": True, "top_k": "x"}}, ["top_k is 'x'"]),
        ("t5", "a", {"src_lang": "en", "tgt_lang": "ja"}, ["'ja'", "en to de"]),
    ],
    ids=lambda value: str(value)[:20],
)
def test_bad_input_gets_a_400_with_its_cause(served, model, inputs, parameters, words):
    reply = served.predict(model, json={"inputs": inputs, "parameters": parameters})
    assert reply.status_code == 400
    assert all(word in reply.json()["message"] for word in words), reply.text


@pytest.fixture
def client(served):
    with openai.OpenAI(
        base_url=f"{served.inference.url}/v1", api_key="unused", max_retries=0
    ) as it:
        yield it


def test_models_are_listed(client):
    assert [model.id for model in client.models.list()] == ["chat", "gpt", "t5"]


def test_concurrent_chats_equal_transformers(client, plain):
    questions = [
        "Say only the word yes.",
        "What is the capital of France, and why is it so famous?",
    ]
    chats = [[{"role": "user", "content": question}] for question in questions]
    replies = together(
        lambda chat: client.chat.completions.create(model="chat", messages=chat, max_tokens=10),
        chats,
    )
    texts = [reply.choices[0].message.content for reply in replies]
    assert texts == [plain("chat", chat, max_new_tokens=10) for chat in chats]
    assert replies[1].choices[0].finish_reason == "length"
    usage = replies[1].usage
    assert (usage.completion_tokens, usage.total_tokens) == (10, usage.prompt_tokens + 10)


def test_a_streamed_chat_has_its_role_ending_and_usage(client):
    asked = {"model": "chat:1.0", "messages": [{"role": "user", "content": "Hi"}], "temperature": 0}
    whole = client.chat.completions.create(**asked)
    *chunks, last = client.chat.completions.create(
        **asked, stream=True, stream_options={"include_usage": True}
    )
    choices = [chunk.choices[0] for chunk in chunks]
    assert "".join(choice.delta.content for choice in choices) == whole.choices[0].message.content
    assert choices[0].delta.role == "assistant"
    assert [choice.finish_reason for choice in choices if choice.finish_reason] == ["stop"]
    assert last.usage == whole.usage


def test_a_stop_sequence_may_span_tokens(client):
    asked = {"model": "gpt", "prompt": PROMPT, "max_tokens": 12}
    full = client.completions.create(**asked).choices[0].text
    assert full.startswith(" quick brown fox jumps")
    whole = client.completions.create(**asked, stop="wn fox j").choices[0]
    chunks = client.completions.create(**asked, stop=["wn fox j", "quick red"], stream=True)
    assert "".join(chunk.choices[0].text for chunk in chunks) == whole.text == " quick bro"
    assert whole.finish_reason == "stop"


def test_several_prompts_and_copies_repeat_with_a_seed(client):
    asked = {"model": "gpt", "prompt": ["I", "We"], "n": 2, "temperature": 1.0, "max_tokens": 6}
    first, again = (client.completions.create(**asked, seed=7).choices for _ in range(2))
    assert first == again
    assert [choice.index for choice in first] == [0, 1, 2, 3]
    assert len({choice.text for choice in first}) == 4


def test_penalties_discourage_repeats(client):
    asked = {"model": "gpt", "prompt": "a b a b a b a b a", "max_tokens": 12}
    free = client.completions.create(**asked).choices[0].text
    penalised = client.completions.create(**asked, frequency_penalty=2).choices[0].text
    assert penalised.split().count("b") < free.split().count("b")


def test_torchserves_route_takes_the_same_requests(served):
    reply = served.predict("gpt/1.0/v1/completions", json={"prompt": PROMPT, "max_tokens": 1})
    assert reply.json()["choices"][0]["text"] == " quick"


@pytest.mark.parametrize(
    ("path", "body", "status", "words"),
    [
        ("completions", {"model": "gtp2", "prompt": "a"}, 404, "Model not found"),
        ("completions", {"model": "gpt:9", "prompt": "a"}, 404, "version: 9"),
        ("completions", {"prompt": "a"}, 400, "chat, gpt, t5"),
        ("completions", [], 400, "JSON object"),
        ("completions", {"model": "gpt"}, 400, "prompt"),
        ("completions", {"model": "gpt", "prompt": [99999]}, 400, "99999"),
        ("completions", {"model": "gpt", "prompt": "a", "logprobs": 0}, 400, "'logprobs'"),
        ("completions", {"model": "gpt", "prompt": "a", "n": 999}, 400, "max_inputs"),
        ("chat/completions", {"model": "chat", "messages": []}, 400, "messages"),
        ("chat/completions", {"model": "chat", "tools": [{}]}, 400, "'tools'"),
        (
            "chat/completions",
            {"model": "gpt", "messages": [{"role": "user", "content": "a"}], "stream": True},
            400,
            "no chat template",
        ),
        ("embeddings", {"model": "gpt", "input": "a"}, 400, "task is text-generation"),
    ],
)
def test_errors_have_openais_shape(served, path, body, status, words):
    reply = served.inference.post(f"/v1/{path}", json=body)
    assert reply.status_code == status
    assert words in reply.json()["error"]["message"]
