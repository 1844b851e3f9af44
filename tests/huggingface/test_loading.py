"""A model loads with the right answers, or says why it cannot."""

import gc
import json
import os
import shutil

import psutil
import pytest
import torch
from transformers import (
    AutoConfig,
    AutoModelForMaskedLM,
    AutoModelForSequenceClassification,
    AutoTokenizer,
)

from mserve_handlers.errors import HandlerError
from mserve_handlers.huggingface.tuned import encoder, kernels

OWN_CODE = """
from transformers import BertForSequenceClassification

class OwnForSequenceClassification(BertForSequenceClassification):
    def forward(self, input_ids, attention_mask, **kwargs):
        output = super().forward(input_ids, attention_mask, **kwargs)
        output.logits = output.logits * 0 + 7
        return output
"""


def edit_config(folder, **changes):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def test_a_missing_head_is_never_made_up(serve, tiny):
    folder = tiny(auto_class=AutoModelForMaskedLM)
    edit_config(folder, architectures=["BertForSequenceClassification"])
    with pytest.raises(HandlerError, match=r"classifier\.weight.*random weights"):
        serve(folder)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"id2label": {"0": "no", "1": "yes"}}, r"shapes of classifier\.bias"),
        ({"architectures": None}, 'no "architectures"'),
        ({"model_type": "unheard-of"}, "unheard-of"),
        (
            {"model_type": "own", "auto_map": {"AutoConfig": "own.Config"}},
            "trust_remote_code: true",
        ),
    ],
)
def test_a_wrong_config_is_named(serve, tiny, changes, cause):
    folder = tiny()
    edit_config(folder, **changes)
    with pytest.raises(HandlerError, match=cause):
        serve(folder)


@pytest.mark.parametrize(
    ("pattern", "cause"),
    [
        ("config.json", r"no config\.json"),
        ("tokenizer*", "no tokenizer"),
        ("*.safetensors", "weights cannot be loaded"),
    ],
)
def test_a_missing_file_is_named(serve, tiny, pattern, cause):
    folder = tiny()
    for path in folder.glob(pattern):
        path.unlink()
    with pytest.raises(HandlerError, match=cause):
        serve(folder)


def test_a_missing_library_is_not_blamed_on_the_files(serve, tiny, monkeypatch):
    folder = tiny()
    monkeypatch.setattr(AutoConfig, "from_pretrained", lambda *_, **__: __import__("absent"))
    with pytest.raises(HandlerError, match=r"absent'\nInstall it where the server runs"):
        serve(folder)


def test_a_token_that_the_model_lacks_fails_alone(serve, tiny):
    tokenizer = AutoTokenizer.from_pretrained(folder := tiny())
    tokenizer.add_tokens("<new>")
    tokenizer.save_pretrained(folder)
    good, bad = serve(folder).batch([b"Fine.", b"A <new> film."])
    assert good[0][0]["label"]
    assert bad.error_code == 400 and "'<new>'" in bad.message


def test_cut_off_weights_are_named(serve, tiny):
    weights = tiny() / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-100])
    with pytest.raises(HandlerError, match="weights cannot be loaded"):
        serve(weights.parent)


def test_a_models_own_code_runs_only_when_trusted(serve, tiny, monkeypatch, tmp_path):
    monkeypatch.setattr("transformers.dynamic_module_utils.HF_MODULES_CACHE", str(tmp_path))
    folder = tiny()
    (folder / "own.py").write_text(OWN_CODE)
    edit_config(
        folder,
        architectures=["OwnForSequenceClassification"],
        auto_map={"AutoModelForSequenceClassification": "own.OwnForSequenceClassification"},
    )
    with pytest.raises(HandlerError, match="trust_remote_code: true"):
        serve(folder)
    served = serve(folder, trust_remote_code=True)
    assert served.ask("Fine.", function_to_apply="none")[0][0]["score"] == 7
    assert served.describe()["path"] == "sorted"


def test_half_precision_weights_run_in_fp32(serve, tiny):
    folder = tiny()
    model = AutoModelForSequenceClassification.from_pretrained(folder, dtype=torch.bfloat16)
    model.save_pretrained(half := tiny())
    model.float().save_pretrained(folder)
    assert serve(half).ask("Fine.") == serve(folder).ask("Fine.")


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"truncation": "sometimes"}, r"handler\.truncation is 'sometimes'.*true or false"),
        ({"top_k": -1}, r"handler\.top_k is -1"),
        ({"max_length": 129}, "positions for 128"),
        ({"max_length": 2}, "5 or more"),
    ],
)
def test_a_bad_setting_is_named(serve, tiny, settings, cause):
    with pytest.raises(HandlerError, match=cause):
        serve(tiny(), **settings)


def test_settings_may_be_quoted_and_unknown_ones_draw_a_warning(serve, tiny, caplog):
    facts = serve(tiny(), max_length=" 20", accelerate="False", truncate=True).describe()
    assert (facts["token_limit"], facts["path"]) == (20, "sorted")
    assert "'truncate' under handler has no effect. Did you mean truncation?" in caplog.text


def test_the_timing_is_remembered_and_a_damaged_record_replaced(serve, tiny, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    folder = tiny()
    serve(folder)
    (record,) = tmp_path.glob("mserve/kernels/*")
    for kernel in kernels.Kernel:
        record.write_text(kernel)
        assert kernel in serve(folder).describe()["path_detail"].split(", ")
    record.write_bytes(b"\xff")
    gains = serve(folder).describe()["path_detail"].split(", ")
    assert record.read_text().strip() in gains


def test_a_cache_that_cannot_be_written_is_no_obstacle(serve, tiny, monkeypatch):
    folder = tiny()
    monkeypatch.setenv("XDG_CACHE_HOME", str(folder / "config.json"))
    assert serve(folder).describe()["path"] == "tuned"


def test_replaced_weights_leave_memory(serve, sentiment_folder, tmp_path, monkeypatch):
    weights = str((sentiment_folder / "model.safetensors").resolve())
    shutil.copytree(sentiment_folder, tmp_path / "own", copy_function=os.symlink)

    def resident_bytes():
        return sum(area.rss for area in psutil.Process().memory_maps() if area.path == weights)

    monkeypatch.setattr(encoder, "choose_kernel", lambda *_, **__: kernels.Kernel.FUSED)
    before = resident_bytes()
    served = serve(tmp_path / "own")
    assert served.ask("Superb.")[0][0]["label"] == "POSITIVE"
    # The layers' weights are 170 MB of the file, and the embeddings the other 95.
    assert resident_bytes() - before < 120e6


def test_one_worker_at_a_time_keeps_private_weights(serve, tiny, monkeypatch):
    monkeypatch.setattr(encoder, "choose_kernel", lambda *_, **__: kernels.Kernel.FUSED)
    folder = tiny(hidden_size=64)
    first, second = serve(folder), serve(folder)
    expected = [[pytest.approx(first.ask("Fine.")[0][0], abs=1e-5)]]
    assert second.ask("Fine.") == expected
    assert "prepacked" in first.describe()["path_detail"]
    assert "prepacked" not in second.describe()["path_detail"]
    del first
    gc.collect()
    assert second.ask("Fine.") == expected
    assert "prepacked" in second.describe()["path_detail"]


@pytest.mark.parametrize(("dtype", "error"), [("bfloat16", 5e-2), ("float16", 5e-3)])
def test_half_precision_is_a_setting(serve, tiny, dtype, error):
    folder = tiny()
    half = serve(folder, dtype=dtype)
    assert half.describe().items() >= {"dtype": dtype, "path": "tuned"}.items()
    (exact,), (rough,) = serve(folder).ask("Fine.")[0], half.ask("Fine.")[0]
    assert rough != exact
    assert rough == pytest.approx(exact, abs=error)
