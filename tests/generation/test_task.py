import json
import zipfile

import pytest
import yaml

from mserve_archiver.errors import ArchiveError
from mserve_archiver.model import ModelOptions, package_model
from mserve_handlers.builtin import specialise
from mserve_handlers.errors import HandlerError
from mserve_handlers.huggingface.detect import task_of

NLI = {"id2label": {"0": "CONTRADICTION", "1": "NEUTRAL", "2": "ENTAILMENT"}}


def model_in(folder, architecture, **config):
    (folder / "config.json").write_text(json.dumps({"architectures": [architecture], **config}))
    (folder / "model.safetensors").touch()
    return folder


@pytest.mark.parametrize(
    ("architecture", "config", "task"),
    [
        ("BertForSequenceClassification", {}, "text-classification"),
        ("BartForSequenceClassification", NLI, "zero-shot-classification"),
        ("BertForSequenceClassification", {"id2label": {"0": "LABEL_0"}}, "text-ranking"),
        ("BertForSequenceClassification", {"id2label": {"0": "toxic"}}, "text-classification"),
        ("BertModel", {}, "feature-extraction"),
        ("GPT2LMHeadModel", {}, "text-generation"),
        ("T5WithLMHeadModel", {}, "text2text-generation"),
        ("MarianMTModel", {}, "text2text-generation"),
        ("WhisperForConditionalGeneration", {"num_mel_bins": 80}, "automatic-speech-recognition"),
        ("LlavaForConditionalGeneration", {"vision_config": {}}, "image-text-to-text"),
        ("VisionEncoderDecoderModel", {}, "image-to-text"),
    ],
)
def test_the_task_is_found_in_the_config(tmp_path, architecture, config, task):
    assert task_of(model_in(tmp_path, architecture, **config), {}) == task


def test_a_sentence_transformer_embeds_whatever_its_class(tmp_path):
    (model_in(tmp_path, "Qwen3ForCausalLM") / "modules.json").write_text("[]")
    assert task_of(tmp_path, {}) == "feature-extraction"
    assert specialise("huggingface", tmp_path, {}) == "huggingface"


@pytest.mark.parametrize("name", [" Summarization ", "translation_en_to_de", "TEXT_GENERATION"])
def test_a_named_task_wins(tmp_path, name):
    config = {"handler": {"task": name}}
    assert specialise("huggingface", tmp_path, config) == "huggingface_generation"
    assert specialise("mine.py", tmp_path, config) == "mine.py"


def test_an_undecidable_model_asks_for_the_task(tmp_path):
    with pytest.raises(HandlerError, match=r"BertForPreTraining.*--task"):
        task_of(model_in(tmp_path, "BertForPreTraining"), {})
    assert specialise("huggingface", tmp_path, {}) == "huggingface"


def package(tmp_path, config_text):
    (tmp_path / "model").mkdir()
    folder = model_in(tmp_path / "model", "BertModel")
    options = ModelOptions("m", hf_model=folder, task="ner", export_path=tmp_path, no_check=True)
    if config_text is not None:
        options.config_file = tmp_path / "mine.yaml"
        options.config_file.write_text(config_text)
    with zipfile.ZipFile(package_model(options)) as archive:
        manifest = json.loads(archive.read("MAR-INF/MANIFEST.json"))
        return yaml.safe_load(archive.read(manifest["model"]["configFile"]))


def test_the_task_flag_makes_a_config(tmp_path):
    assert package(tmp_path, None) == {"handler": {"task": "ner"}}


def test_the_task_flag_keeps_the_users_settings(tmp_path):
    config = package(tmp_path, "\ufeffbatchSize: 4\r\nhandler: {task: qa, dtype: bfloat16}\r\n")
    assert config == {"batchSize": 4, "handler": {"task": "ner", "dtype": "bfloat16"}}


def test_the_task_flag_needs_a_mapping(tmp_path):
    with pytest.raises(ArchiveError, match=r"mine\.yaml"):
        package(tmp_path, "- a list")
