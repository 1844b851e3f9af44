import copy
import threading

import onnx
import pytest
import torch
from safetensors.torch import save_file

from mserve_handlers.base import BaseHandler
from mserve_handlers.errors import HandlerError, PredictionException
from mserve_handlers.micro_batching import MicroBatching
from mserve_handlers.streaming import send_intermediate_predict_response
from mserve_handlers.testing import MockContext

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit")

MODEL_FILE = """
import torch

class Settings:
    dropout = 0.9

class Net(torch.nn.Linear):
    def __init__(self):
        super().__init__(2, 1)

    def forward(self, x):
        return super().forward(torch.nn.functional.dropout(x, Settings.dropout, self.training))
"""
STATE = {"weight": torch.tensor([[1.0, 2.0]]), "bias": torch.tensor([0.5])}
INPUTS, OUTPUTS = ([1.0, 1.0], bytearray(b"[2.0, 3.0]")), [[3.5], [8.5]]
EAGER = {"modelFile": "tiny_net.py", "serializedFile": "state.pth"}


def linear():
    model = torch.nn.Linear(2, 1)
    model.load_state_dict(STATE)
    return model


def save_onnx(path):
    text = """
    <ir_version: 8, opset_import: ["": 17]>
    net (float[n, 2] x) => (float[n, 1] y) <float[2, 1] w = {1, 2}, float[1] b = {0.5}>
    { y = Gemm(x, w, b) }
    """
    onnx.save(onnx.parser.parse_model(text), path)


@pytest.fixture(autouse=True)
def eager_files(tmp_path):
    (tmp_path / "tiny_net.py").write_text(MODEL_FILE)
    torch.save(STATE, tmp_path / "state.pth")


def started(context, handler_class=BaseHandler):
    handler = handler_class()
    handler.initialize(context)
    return handler


@pytest.mark.parametrize(
    ("name", "model_file", "save"),
    [
        ("m.pth", "tiny_net.py", lambda path: torch.save(STATE, path)),
        ("m.safetensors", "tiny_net.py", lambda path: save_file(STATE, path)),
        ("m.pt", None, lambda path: torch.jit.script(linear()).save(path)),
        ("m.ONNX", None, save_onnx),
        (
            "m.pt2",
            None,
            lambda path: torch.export.save(
                torch.export.export(linear(), (torch.ones(2, 2),)), path
            ),
        ),
    ],
)
def test_every_format_gives_the_same_answers(name, model_file, save, tmp_path, make_context, call):
    save(str(tmp_path / name))
    context = make_context(serializedFile=name, modelFile=model_file)
    assert call(started(context).handle, context, *INPUTS) == OUTPUTS
    assert [sample.name for sample in context.metrics.drain()] == ["HandlerTime"]


@pytest.mark.parametrize(
    ("files", "fix"),
    [
        ({}, "--serialized-file"),
        ({"serializedFile": "state.pth"}, "--model-file"),
        ({"serializedFile": "m.so"}, "aot_compile: true"),
        ({**EAGER, "serializedFile": "checkpoint.pth"}, "training checkpoint"),
        ({**EAGER, "serializedFile": "whole.pth"}, "not a plain state dict"),
        ({**EAGER, "serializedFile": "pointer.pth"}, "git lfs pull"),
        ({**EAGER, "serializedFile": "script.pt"}, "Leave out --model-file"),
        ({**EAGER, "modelFile": "two_nets.py"}, "defines Net, Other"),
    ],
)
def test_a_model_that_cannot_load_names_the_fix(files, fix, tmp_path, make_context):
    torch.save({"state_dict": STATE}, tmp_path / "checkpoint.pth")
    torch.save(linear(), tmp_path / "whole.pth")
    (tmp_path / "pointer.pth").write_text("version https://git-lfs.github.com/spec/v1")
    torch.jit.script(linear()).save(tmp_path / "script.pt")
    (tmp_path / "two_nets.py").write_text(MODEL_FILE + "class Other(Net): ...")
    with pytest.raises(HandlerError, match=fix):
        started(make_context(**files))


@pytest.mark.parametrize("body", [b"[1.0, ", ["one", "two"], [[1.0], []], {"field": b"1"}])
def test_input_that_is_no_tensor_is_the_callers_fault(body, make_context, call):
    context = make_context(**EAGER)
    with pytest.raises(PredictionException) as raised:
        call(started(context).handle, context, body)
    assert raised.value.error_code == 400


def test_a_subclass_may_skip_the_constructor_and_replace_initialize(make_context, call):
    class Bare(BaseHandler):
        def __init__(self):
            pass

        def initialize(self, context):
            self.model = linear()

    context = make_context({"handler": {"profile": True}})
    assert call(started(context, Bare).handle, context, *INPUTS) == OUTPUTS
    stages = [f"ts_handler_{stage}" for stage in ("preprocess", "inference", "postprocess")]
    assert [sample.name for sample in context.metrics.drain()] == [*stages, "HandlerTime"]


def test_compiling_uses_the_backend_and_outlasts_a_bad_input(make_context, call, caplog):
    runs = []

    def backend(graph, example_inputs):
        return lambda *args: runs.append(1) or graph(*args)

    config = {"pt2": {"compile": {"enable": True, "backend": backend}}}
    context = make_context(copy.deepcopy(config), **EAGER)
    handler = started(context)
    with pytest.raises(RuntimeError, match="shapes cannot be multiplied"):
        call(handler.handle, context, [1.0, 2.0, 3.0])
    runs.clear()
    assert call(handler.handle, context, *INPUTS) == OUTPUTS
    assert runs and "uncompiled" not in caplog.text
    assert context.model_yaml_config == config


def broken_backend(graph, example_inputs):
    raise OSError("no compiler here")


@pytest.mark.parametrize(
    ("pt2", "cause"),
    [
        ("inducktor", "inducktor"),
        ({"compile": {"enable": True, "backend": broken_backend}}, "no compiler here"),
    ],
)
def test_a_failed_compile_says_why_once_and_serves(pt2, cause, make_context, call, caplog):
    torch.compiler.reset()
    context = make_context({"pt2": pt2}, **EAGER)
    handler = started(context)
    assert [call(handler.handle, context, *INPUTS) for _ in range(2)] == [OUTPUTS] * 2
    assert [cause in message for message in caplog.messages if "uncompiled" in message] == [True]


def test_a_compile_section_without_enable_is_refused(make_context):
    with pytest.raises(HandlerError, match="enable: true"):
        started(make_context({"pt2": {"compile": {"backend": "eager"}}}, **EAGER))


class Explainer(BaseHandler):
    def get_insights(self, batch, raw, target):
        return [(batch.tolist(), raw, target, self.context.get_request_id(0))]


def test_each_request_of_a_batch_is_explained_with_its_own_target(make_context, call):
    rows = {"data": [1], "target": 1}, {"body": [2]}
    assert call(Explainer().handle, make_context(), *rows, explain="True") == [
        ([[1]], [1], 1, "id0"),
        ([[2]], [2], 0, "id1"),
    ]


def test_a_handler_without_explanations_says_so(make_context, call):
    with pytest.raises(PredictionException, match="get_insights"):
        call(BaseHandler().handle, make_context(), [1], explain="True")


def test_the_torch_profiler_wraps_predictions(make_context, call, monkeypatch):
    monkeypatch.setenv("ENABLE_TORCH_PROFILER", "true")
    context, traces = make_context(**EAGER), []
    handler = started(context)
    handler.profiler_args = {"on_trace_ready": traces.append}
    assert call(handler.handle, context, *INPUTS) == OUTPUTS
    assert "inference" in {event.key for event in traces[0].key_averages()}


def test_a_mock_context_loads_explains_and_streams(tmp_path):
    (tmp_path / "config.yaml").write_text("handler: {tag: é}", encoding="utf-8-sig")
    context = MockContext("state.pth", tmp_path, "tiny_net.py", None, "shop", "config.yaml")
    handler = started(context, Explainer)
    assert handler.model_yaml_config == {"handler": {"tag": "é"}}
    assert handler.handle([{"body": [1.0, 1.0]}], context) == [[3.5]]

    context.explain = True
    assert [raw for _, raw, *_ in handler.handle([[1], [2]], context)] == [[1], [2]]

    send_intermediate_predict_response(["part"], context.request_ids, "more", 200, context)
    assert context.parts == [("request-0", "part")]
    with pytest.raises(HandlerError, match="one part for each"):
        send_intermediate_predict_response("part", context.request_ids, "more", 200, context)


class Sliced(BaseHandler):
    def __init__(self):
        self.handle = MicroBatching(self, 2, {"preprocess": 2})
        self.second_started = threading.Event()

    def preprocess(self, rows):
        if self.handle.get_micro_batch_idx() == 0:
            assert self.second_started.wait(20)
        self.second_started.set()
        return [row["body"] for row in rows]

    def inference(self, numbers):
        return [12 // number for number in numbers]

    def postprocess(self, numbers):
        return [(self.handle.get_micro_batch_idx(), number) for number in numbers]


def test_micro_batches_overlap_and_keep_their_order(make_context, call):
    assert call(Sliced().handle, make_context(), 1, 2, 3) == [(0, 12), (0, 6), (1, 4)]


def test_a_failed_micro_batch_raises_and_leaves_nothing_for_the_next(make_context, call):
    handler, context = Sliced(), make_context()
    with pytest.raises(ZeroDivisionError):
        call(handler.handle, context, 0, 1, 2, 3)
    assert call(handler.handle, context, 6) == [(0, 2)]
