"""accelerate(), torch.compile and the buckets of CUDA graphs change the speed and nothing else."""

import copy
import inspect
from functools import partial

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from transformers import (
    AutoModel,
    AutoModelForQuestionAnswering,
    AutoModelForSequenceClassification,
)

from mserve_handlers import compiling
from mserve_handlers.accelerate import accelerate
from mserve_handlers.huggingface.tuned import attention, encoder, graphs

IDS = torch.randint(5, 999, (3, 9), generator=torch.Generator().manual_seed(0))
MASK = (torch.arange(9) < torch.tensor([[9], [2], [5]])).long()
TEXTS = ["No.", "It rained on Tuesday, and again on Friday.", "A fine film."]
assert_close = partial(torch.testing.assert_close, atol=1e-4, rtol=0)


@pytest.fixture
def packed_calls(monkeypatch):
    calls, attend = [], attention._attend
    monkeypatch.setattr(attention, "_attend", lambda *a, **k: calls.append(1) or attend(*a, **k))
    return calls


@pytest.fixture
def pair(tiny, packed_calls):
    def load(auto_class, family="bert", **changes):
        plain = auto_class.from_pretrained(tiny(family, auto_class, **changes))
        fast = accelerate(copy.deepcopy(plain))
        packed_calls.clear()
        return plain, fast

    return load


@pytest.mark.parametrize("family", ["bert", "distilbert", "roberta"])
def test_an_accelerated_model_is_called_as_before(pair, packed_calls, family):
    plain, fast = pair(AutoModelForSequenceClassification, family)
    assert inspect.signature(fast.forward) == inspect.signature(plain.forward)
    assert fast.state_dict().keys() == plain.state_dict().keys()
    for args, kwargs in [((IDS, MASK), {}), ((IDS,), {"return_dict": False})]:
        with torch.no_grad():
            found, expected = fast(*args, **kwargs), plain(*args, **kwargs)
        assert type(found) is type(expected)
        assert_close(found[0], expected[0])
    assert len(packed_calls) == 4


@torch.inference_mode()
def test_padding_never_outscores_a_real_token(pair):
    plain, fast = pair(AutoModelForQuestionAnswering, num_labels=2)
    expected = plain(IDS, MASK).start_logits.masked_fill(MASK == 0, -torch.inf)
    found = fast(IDS, MASK).start_logits
    assert_close(found[MASK == 1], expected[MASK == 1])
    assert_close(found.amax(1), expected.amax(1))


def test_what_the_tuned_path_cannot_do_runs_as_before(pair, packed_calls):
    plain, fast = pair(AutoModel)
    gradients = [
        torch.autograd.grad(model(IDS, MASK).pooler_output.sum(), list(model.parameters()))
        for model in (plain, fast)
    ]
    assert_close(*gradients)
    with torch.no_grad():
        assert_close(fast(IDS, MASK.flip(1))[0], plain(IDS, MASK.flip(1))[0])
        assert len(fast(IDS, MASK, output_hidden_states=True).hidden_states) == 3
        fast.set_attn_implementation("eager")
        assert len(fast(IDS, MASK, output_attentions=True).attentions) == 2
        seen = []
        with fast.encoder.layer[0].register_forward_hook(lambda *_: seen.append(1)):
            fast(IDS, MASK)
        assert seen and not packed_calls
        fast(IDS, MASK)
        assert packed_calls
        assert fast.double()(IDS, MASK)[0].dtype is torch.float64


def new_head(model):
    torch.manual_seed(0)
    model.classifier = torch.nn.Linear(32, 3)


def new_weights(model):
    model.load_state_dict({k: v * 1.1 for k, v in model.state_dict().items()}, assign=True)


def fewer_layers(model):
    del model.bert.encoder.layer[0]


def tuples(model):
    model.config.return_dict = False


@pytest.mark.parametrize("change", [new_head, new_weights, fewer_layers, tuples])
@torch.no_grad()
def test_a_model_that_is_changed_afterwards_gives_its_new_answers(pair, packed_calls, change):
    plain, fast = pair(AutoModelForSequenceClassification)
    change(plain)
    change(fast)
    expected = plain(IDS, MASK)
    assert type(fast(IDS, MASK)) is type(expected)
    assert_close(fast(IDS, MASK)[0], expected[0])
    accelerate(fast)
    packed_calls.clear()
    assert_close(fast(IDS, MASK)[0], expected[0])
    assert packed_calls


def test_layers_with_another_librarys_parts_are_left_alone(tiny, caplog):
    class Adapter(torch.nn.Linear):
        pass

    model = AutoModel.from_pretrained(tiny("bert", AutoModel))
    model.encoder.layer[0].attention.self.query = Adapter(32, 32)
    accelerate(model)
    assert "layers hold another library's Adapter" in caplog.text


def test_tf32_may_be_chosen_by_backend(pair, packed_calls):
    matmul = torch.backends.cuda.matmul
    usual, matmul.fp32_precision = matmul.fp32_precision, "tf32"
    try:
        _, fast = pair(AutoModel)
    finally:
        matmul.fp32_precision = usual
    with torch.no_grad():
        fast(IDS, MASK)
    assert packed_calls


def test_encoders_inside_a_model_are_found_and_others_named(tiny, caplog):
    bert, albert = (AutoModel.from_pretrained(tiny(name, AutoModel)) for name in ("bert", "albert"))
    with caplog.at_level("INFO"):
        accelerate(torch.nn.ModuleList([bert, albert]))
    assert "BertModel runs on the tuned path" in caplog.text
    assert "no tuned path for the albert" in caplog.text


class Backend:
    """Counts what it compiles and runs."""

    def __init__(self):
        torch.compiler.reset()
        self.compiles = self.runs = 0

    def __call__(self, graph, _inputs):
        def run(*args):
            self.runs += 1
            return graph(*args)

        self.compiles += 1
        return run


@pytest.mark.parametrize("tuned", [True, False])
def test_compiling_is_over_before_the_first_request(serve, tiny, tuned):
    folder, backend = tiny(), Backend()
    served = serve(folder, {"compile": {"enable": True, "backend": backend}}, accelerate=tuned)
    plain, compiles = serve(folder), backend.compiles
    assert served.describe()["compiled"] == "yes"
    for texts in (TEXTS[:1], TEXTS * 3, ["word " * 100], TEXTS[:2]):
        backend.runs = 0
        assert served.ask(texts) == [[pytest.approx(e, abs=1e-4)] for (e,) in plain.ask(texts)]
        assert backend.runs
    assert backend.compiles == compiles


@pytest.mark.parametrize(
    ("backend", "cause"),
    [
        (lambda *_: 1 / 0, "ZeroDivisionError"),
        (lambda graph, _: lambda *args: [-output for output in graph(*args)], "differed"),
    ],
)
def test_a_failed_compile_says_why_and_serves(serve, tiny, backend, cause):
    torch.compiler.reset()
    folder = tiny()
    served = serve(folder, {"compile": {"enable": True, "backend": backend}})
    assert cause in served.describe()["compiled"]
    assert served.ask("No.")[0][0] == pytest.approx(serve(folder).ask("No.")[0][0], abs=1e-5)


def test_any_model_is_warm_for_every_batch_size():
    backend, model = Backend(), torch.nn.Sequential(torch.nn.Conv2d(3, 2, 3), torch.nn.ReLU())
    compiled = compiling.compile_or_keep(model, {"backend": backend})
    compiling.warm_up(compiled)
    compiles, backend.runs = backend.compiles, 0
    for images in [torch.rand(count, 3, 200 + count, 230) for count in (1, 3, 8)]:
        with torch.inference_mode():
            assert_close(compiled(images), model(images))
    assert (backend.compiles, backend.runs) == (compiles, 3)


@given(st.integers(1, 20_000), st.integers(1, 1100))
def test_a_bucket_holds_its_pass_with_little_filler(tokens, sequences):
    bucket = graphs.bucket_for(tokens, sequences)
    if tokens > 16_384 or sequences > 1024:
        assert bucket is None
    else:
        assert bucket.tokens >= tokens and bucket.sequences >= sequences
        assert bucket.tokens <= 1.25 * max(tokens, 8 * sequences) + 64


@torch.inference_mode()
def test_replays_on_fixed_buffers_give_the_plain_answers(pair, monkeypatch):
    """Everything about graphs but CUDA: a step that is run again stands in for its replay."""
    replayed = []
    monkeypatch.setattr(
        encoder, "CudaRecorder", lambda _: lambda step: lambda: replayed.append(step())
    )
    plain, fast = pair(AutoModel)
    fast.forward.tuned.record_graphs(lambda: True)
    for ids, mask in [(IDS.repeat(9, 1), MASK.repeat(9, 1)), (IDS, MASK), (IDS[1:2], MASK[1:2])]:
        assert_close(fast(ids, mask)[0][mask == 1], plain(ids, mask)[0][mask == 1])
    assert len(replayed) == 3

    # Neither a copy nor weights that have been elsewhere are at the recorded addresses.
    earlier = [weight.detach() for weight in fast.parameters()]
    for model in (copy.deepcopy(fast), fast.double().float()):
        assert_close(model(IDS, MASK)[0][MASK == 1], plain(IDS, MASK)[0][MASK == 1])
    assert earlier and len(replayed) == 3


@pytest.mark.parametrize("has_flash", [True, False])
def test_the_cuda_kernels_are_called_as_torch_declares_them(monkeypatch, has_flash):
    monkeypatch.setattr(attention, "_has_flash", lambda _: has_flash)
    rows = torch.empty(1, 64, 12, 32, device="meta", dtype=torch.float16)
    bounds = torch.empty(9, device="meta", dtype=torch.int32)
    assert attention._on_cuda(rows, rows, rows, bounds, 512, 0.1).shape == rows.shape
