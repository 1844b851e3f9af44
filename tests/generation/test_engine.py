"""The handler in this process, on tiny random models of many architectures."""

import asyncio
import json

import pytest
import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers

from mserve_handlers.context import Context, RequestProcessor
from mserve_handlers.errors import HandlerError
from mserve_handlers.huggingface.generation.handler import GenerationHandler

WORDS = [f"w{number}" for number in range(60)]
SMALL = {"vocab_size": 60, "hidden_size": 32, "num_hidden_layers": 2, "initializer_range": 0.3}
DECODER = {**SMALL, "num_attention_heads": 4, "num_key_value_heads": 2, "intermediate_size": 48}
HALVES = {"layers": 2, "attention_heads": 2, "ffn_dim": 32}
ARCHITECTURES = {
    "llama": ("batched", DECODER),
    "mistral": ("batched", {**DECODER, "sliding_window": 6}),
    "bloom": ("batched", {**SMALL, "n_head": 4}),
    "mamba": ("interleaved", SMALL),
    "bart": (
        "interleaved",
        {"vocab_size": 60, "d_model": 32, "init_std": 0.3}
        | {
            f"{half}_{key}": size for half in ("encoder", "decoder") for key, size in HALVES.items()
        },
    ),
}


def words(count):
    return " ".join(WORDS[4 + at * 7 % 50] for at in range(count))


class Tiny:
    def __init__(self, folder, architecture="llama", generation=None, **settings):
        torch.manual_seed(0)
        config = transformers.AutoConfig.for_model(architecture, **ARCHITECTURES[architecture][1])
        auto = transformers.AutoModelForCausalLM
        if config.is_encoder_decoder:
            auto = transformers.AutoModelForSeq2SeqLM
        self.model = auto.from_config(config).eval()
        self.model.generation_config.update(eos_token_id=None, **(generation or {}))
        self.model.save_pretrained(folder)
        splitter = Tokenizer(models.WordLevel({word: at for at, word in enumerate(WORDS)}, "w0"))
        splitter.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
        transformers.PreTrainedTokenizerFast(tokenizer_object=splitter).save_pretrained(folder)
        self.folder = folder
        self.handler = GenerationHandler()
        self.handler.initialize(self.context(model_yaml_config={"handler": settings}))
        self.events = []

    def context(self, headers=None, **options):
        context = Context("tiny", str(self.folder), None, 1, None, **options)
        context.request_processor = [RequestProcessor(headers or {})]
        context.request_ids = {0: "id"}
        context.send_parts = lambda parts, *_: self.events.append(json.loads(parts[0][5:]))
        return context

    def describe(self):
        return asyncio.run(self.handler.handle([{}], self.context({"describe": "True"})))[0]

    def ask(self, *requests, stream=False):
        async def one(text, parameters):
            body = json.dumps({"inputs": text, "parameters": parameters, "stream": stream})
            (reply,) = await self.handler.handle(
                [{"body": bytearray(body.encode())}], self.context()
            )
            return reply[0]["generated_text"].split() if isinstance(reply, list) else reply

        async def all_at_once():
            return await asyncio.gather(*(one(*each) for each in requests), return_exceptions=True)

        return asyncio.run(all_at_once())

    def plain(self, text, parameters):
        options = dict(parameters)
        torch.manual_seed(options.pop("seed", 0))
        tokens = torch.tensor([[WORDS.index(word) for word in text.split()]])
        output = self.model.generate(tokens, attention_mask=torch.ones_like(tokens), **options)
        start = 1 if self.model.config.is_encoder_decoder else tokens.shape[1]
        return [WORDS[token] for token in output[0, start:]]

    def before_forward(self, hook):
        network = self.handler._model.network
        network.register_forward_pre_hook(lambda _, __, inputs: hook(inputs), with_kwargs=True)


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_mixed_requests_equal_transformers(tmp_path, architecture):
    tiny = Tiny(tmp_path, architecture, {"repetition_penalty": 1.3}, max_sequences=5)
    assert tiny.describe()["path"] == ARCHITECTURES[architecture][0]
    requests = [
        (words(3), {"max_new_tokens": 90}),
        (words(300), {"max_new_tokens": 5}),
        (words(11), {"max_new_tokens": 12, "do_sample": True, "seed": 3}),
        (words(5), {"max_new_tokens": 9, "num_beams": 2}),
        (words(1), {"max_new_tokens": 7, "do_sample": True, "seed": 4}),
        (words(20), {"max_new_tokens": 8, "no_repeat_ngram_size": 2}),
    ]
    assert tiny.ask(*requests) == [tiny.plain(*request) for request in requests]


def test_the_generation_config_gives_the_length_and_the_stops(tmp_path):
    tiny = Tiny(tmp_path / "a", generation={"max_length": 9}, dtype=" BFloat16")
    assert tiny.handler._model.network.dtype == torch.bfloat16
    (text,) = tiny.ask((words(4), {}))
    assert len(text) == 5
    stopping = Tiny(tmp_path / "b", generation={"stop_strings": ["w"]})
    assert stopping.ask((words(4), {})) == [["w"]]


@pytest.mark.parametrize(
    ("settings", "most"), [({"max_sequences": 3}, 3), ({"max_cache_mb": 1}, 2)]
)
def test_the_batch_stays_within_its_bounds(tmp_path, settings, most):
    tiny = Tiny(tmp_path, **settings)
    sizes = []
    tiny.before_forward(lambda inputs: sizes.append(len(inputs["input_ids"])))
    texts = tiny.ask(([words(1400)] * 5, {"max_new_tokens": 20}))
    assert len(texts[0]) == 20 and max(sizes) == most


def test_one_failing_sequence_does_not_end_the_others(tmp_path):
    tiny = Tiny(tmp_path)
    shared = []

    def fail_at_one_position(inputs):
        shared.append(len(inputs["input_ids"]) > 1)
        if (inputs["position_ids"] == 130).any():
            raise IndexError("position 130")

    tiny.before_forward(fail_at_one_position)
    good = (words(2), {"max_new_tokens": 100})
    first, second = tiny.ask(good, (words(100), {"max_new_tokens": 50}))
    assert any(shared) and isinstance(second, IndexError)
    assert first == tiny.plain(*good)


def test_a_device_error_is_raised_as_it_is_and_ends_the_stream(tmp_path):
    tiny = Tiny(tmp_path)
    error = RuntimeError("CUDA error: device-side assert triggered")

    def fail_after_the_prompt(inputs):
        if inputs["position_ids"].max() > 4:
            raise error

    tiny.before_forward(fail_after_the_prompt)
    assert tiny.ask((words(3), {}), stream=True) == [error]
    assert "token" in tiny.events[0] and "device-side assert" in tiny.events[-1]["error"]


def test_a_bad_setting_is_named(tmp_path):
    with pytest.raises(HandlerError, match="max_sequences"):
        Tiny(tmp_path, max_sequences=0)
