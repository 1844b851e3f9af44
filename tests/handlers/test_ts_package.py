from mserve_handlers.loader import ALIASES


def test_light_modules_import_no_heavy_library(run_script):
    loaded = run_script("""
import sys, ts.context, ts.service, ts.utils.util, ts.handler_utils.utils, ts.handler_utils.timer
import ts.protocol.otf_message_handler, ts.metrics.metrics_store, mserve_handlers.envelopes
print({"torch", "numpy", "yaml"} & set(sys.modules))
""")
    assert loaded == "set()"


def test_every_module_imports_and_none_brings_captum_or_matplotlib(run_script):
    files = set(ALIASES.rglob("*.py")) - {ALIASES / "ts/handler_utils/hf_batch_streamer.py"}
    modules = [".".join(file.relative_to(ALIASES).with_suffix("").parts) for file in files]
    loaded = run_script(f"""
import sys, {", ".join(modules)}, torch
torch.jit.script(torch.nn.Flatten()).save("model.pt")
context = ts.torch_handler.unit_tests.test_utils.mock_context.MockContext(model_file=None)
handler = ts.torch_handler.image_classifier.ImageClassifier()
handler.initialize(context)
answer = handler.handle([{{"body": [[0, 0]]}}], context)
print(answer, {{"captum", "matplotlib"}} & set(sys.modules))
""")
    assert loaded == "[{'0': 0.5, '1': 0.5}] set()"


def test_an_unsupported_module_or_a_missing_extra_says_so(run_script):
    messages = run_script("""
import sys
sys.modules["PIL"] = None
for line in (
    "from ts.torch_handler.distributed.base_deepspeed_handler import BaseDeepSpeedHandler",
    "from ts.torch_handler import vllm_handler",
    "import mserve_handlers.vision.classifier",
):
    try:
        exec(line)
    except ImportError as error:
        print(error)
""")
    deepspeed, vllm, vision = messages.splitlines()
    assert "not supported: mserve has no DeepSpeed" in deepspeed
    assert "not supported: mserve has no vLLM" in vllm
    assert "pip install 'mserve[vision]'" in vision
