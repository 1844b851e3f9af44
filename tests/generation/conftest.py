import functools

import pytest

from mserve_archiver.hub import download
from tests.support.server import Server

MODELS = {
    "gpt": "distilbert/distilgpt2",
    "t5": "google-t5/t5-small",
    "chat": "HuggingFaceTB/SmolLM2-135M-Instruct",
}


@pytest.fixture(scope="session")
def folder_of():
    return functools.cache(lambda name: download(MODELS[name]))


@pytest.fixture(scope="module")
def served(tmp_path_factory, folder_of):
    """One server with all of MODELS."""
    server = Server(tmp_path_factory.mktemp("generation"))
    for name in MODELS:
        (server.store / name).mkdir()
        for file in folder_of(name).iterdir():
            (server.store / name / file.name).symlink_to(file.resolve())
    try:
        yield server.start(*MODELS)
    finally:
        server.close()


@pytest.fixture(scope="module")
def plain(folder_of):
    """The text that transformers alone generates for one input."""
    import torch
    import transformers

    @functools.cache
    def load(name):
        auto = (
            transformers.AutoModelForSeq2SeqLM
            if name == "t5"
            else transformers.AutoModelForCausalLM
        )
        model = auto.from_pretrained(folder_of(name), dtype=torch.float32)
        return transformers.AutoTokenizer.from_pretrained(folder_of(name)), model

    def generate(name, prompt, seed=0, **options):
        tokenizer, model = load(name)
        if isinstance(prompt, str):
            inputs = tokenizer(prompt, return_tensors="pt")
        else:
            inputs = tokenizer.apply_chat_template(
                prompt, add_generation_prompt=True, return_tensors="pt"
            )
        torch.manual_seed(seed)
        output = model.generate(**inputs, **options)[0]
        start = 0 if name == "t5" else inputs["input_ids"].shape[1]
        return tokenizer.decode(output[start:], skip_special_tokens=True)

    return generate
