import json
from pathlib import Path

import pytest
import torch
from huggingface_hub import snapshot_download
from transformers import AutoConfig, AutoModelForSequenceClassification, AutoTokenizer

from mserve_handlers.context import Context, RequestProcessor
from mserve_handlers.huggingface.handler import HuggingFaceHandler

SENTIMENT = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"


class Served:
    """The handler, called as a worker calls it."""

    def __init__(self, folder, pt2=None, **settings):
        config = {"handler": settings, "pt2": pt2}
        self.context = Context("model", str(folder), None, 32, None, model_yaml_config=config)
        self.handler = HuggingFaceHandler()
        self.handler.initialize(self.context)

    def batch(self, bodies, headers=None):
        self.context.request_processor = [RequestProcessor(headers or {}) for _ in bodies]
        return self.handler.handle([{"body": bytearray(body)} for body in bodies], self.context)

    def ask(self, inputs, **parameters):
        body = json.dumps({"inputs": inputs, "parameters": parameters}).encode()
        reply = self.batch([body], {"Content-Type": "application/json"})[0]
        return json.loads(reply) if isinstance(reply, bytes) else reply

    def describe(self):
        return self.batch([b""], {"describe": "True"})[0]


def download(name):
    files = ["config.json", "model.safetensors", "tokenizer*.json", "vocab.txt"]
    return Path(snapshot_download(name, allow_patterns=files))


@pytest.fixture(scope="session")
def serve():
    return Served


@pytest.fixture(scope="session")
def sentiment_folder():
    return download(SENTIMENT)


@pytest.fixture(scope="session")
def reranker_folder():
    return download(RERANKER)


@pytest.fixture(scope="module")
def sentiment(sentiment_folder):
    return Served(sentiment_folder)


@pytest.fixture(scope="session")
def tiny(tmp_path_factory, sentiment_folder):
    """Saves a small model with random weights, large enough for a wrong answer to show."""

    def save(model_type="bert", auto_class=AutoModelForSequenceClassification, **changes):
        tokenizer = AutoTokenizer.from_pretrained(sentiment_folder)
        if model_type in ("bart", "gpt2", "modernbert"):
            tokenizer.model_input_names = ["input_ids", "attention_mask"]
        sizes = {
            "vocab_size": len(tokenizer),
            "hidden_size": 32,
            "num_hidden_layers": 2,
            "num_attention_heads": 2,
            "intermediate_size": 64,
            "max_position_embeddings": 128,
            "initializer_range": 0.2,
            "num_labels": 3,
            "pad_token_id": tokenizer.pad_token_id,
        }
        torch.manual_seed(0)
        model = auto_class.from_config(AutoConfig.for_model(model_type, **sizes | changes))
        for name, weight in model.named_parameters():
            if name.endswith("bias"):  # They start at zero, which would hide one that is dropped.
                torch.nn.init.normal_(weight, std=0.1)
        folder = tmp_path_factory.mktemp(model_type)
        model.save_pretrained(folder)
        tokenizer.save_pretrained(folder)
        return folder

    return save


@pytest.fixture(scope="module", autouse=True)
def private_cache(tmp_path_factory):
    # huggingface_hub has read this variable already, so its downloads stay where they are.
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield
