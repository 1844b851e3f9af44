import functools

import pytest
from transformers import AutoTokenizer

from tests.media.served import SENTIMENT, download, save_tiny, transformer_sizes

_TOKENIZERS = {
    **dict.fromkeys(("roberta", "bart", "longformer"), "FacebookAI/roberta-base"),
    "gpt2": "distilbert/distilgpt2",
}


@functools.cache
def _tokenizer(name):
    return AutoTokenizer.from_pretrained(download(name, weights=False))


@pytest.fixture
def tiny(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))

    def save(auto_class, model_type="bert", **changes):
        tokenizer = _tokenizer(_TOKENIZERS.get(model_type, SENTIMENT))
        own = {"vocab_size": len(tokenizer), "pad_token_id": tokenizer.pad_token_id}
        config = transformer_sizes(**own | {"max_position_embeddings": 66} | changes)
        folder = tmp_path_factory.mktemp(model_type)
        return save_tiny(folder, auto_class, model_type, tokenizer, **config)

    return save
