"""Sequences a second on one GPU: the built-in handler against eager, padded transformers.

    pytest tests/gpu && python benchmarks/gpu.py

The model is a BERT-base with random weights, so nothing is downloaded. Each contender is given
texts and tokenises them. Fails below 5x eager float32 or 2x eager float16.
"""

import argparse
import json
import random
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from transformers import AutoTokenizer, BertConfig, BertForSequenceClassification, BertTokenizer

from mserve_handlers.context import Context, RequestProcessor
from mserve_handlers.huggingface.handler import HuggingFaceHandler

_WORDS = [f"w{number}" for number in range(1000)]
_GOALS = {"float32": 5, "float16": 2}

Contender = Callable[[list[str]], Any]


def save_bert(folder: Path, auto_class: Any = BertForSequenceClassification) -> Path:
    torch.manual_seed(0)
    auto_class(BertConfig()).save_pretrained(folder)
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *_WORDS]
    BertTokenizer({token: number for number, token in enumerate(tokens)}).save_pretrained(folder)
    return folder


def make_texts(count: int) -> list[str]:
    """Of log-normal lengths, as sentences and passages are, with a median of 40 tokens."""
    seeded = random.Random(0)
    lengths = (min(510, 1 + int(seeded.lognormvariate(3.6, 0.7))) for _ in range(count))
    return [" ".join(seeded.choices(_WORDS, k=length)) for length in lengths]


class BuiltIn:
    """The handler, called as a worker calls it, with one request for each text."""

    def __init__(self, folder: Path, gpu: int | None, config: dict[str, Any]) -> None:
        self._context = Context("bert", str(folder), None, 1, gpu, model_yaml_config=config)
        self._handler = HuggingFaceHandler()
        self._handler.initialize(self._context)

    def __call__(self, texts: list[str], **headers: str) -> list[Any]:
        self._context.request_processor = [RequestProcessor(headers) for _ in texts]
        rows = [{"body": bytearray(text.encode())} for text in texts]
        return self._handler.handle(rows, self._context)

    def describe(self) -> Any:
        return self([""], describe="True")[0]


def _eager(folder: Path, device: str, dtype: str) -> Contender:
    tokenizer = AutoTokenizer.from_pretrained(folder)
    model: Any = BertForSequenceClassification.from_pretrained(folder, dtype=dtype)
    model.to(device)

    @torch.inference_mode()
    def run(texts: list[str]) -> Any:
        batch = tokenizer(texts, padding=True, return_tensors="pt").to(device)
        return model(**batch).logits.softmax(-1).tolist()

    return run


def _rate(run: Contender, batches: list[list[str]]) -> float:
    """Every contender ends by copying its scores to the CPU, so the GPU's work is counted."""
    started_s = time.perf_counter()
    for batch in batches:
        run(batch)
    return sum(map(len, batches)) / (time.perf_counter() - started_s)


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--batch-size", type=int, default=128)
    parser.add_argument("--batches", type=int, default=20, help="in each of five rounds")
    parser.add_argument("--compile", action="store_true", help="turn pt2.compile on as well")
    parser.add_argument("--device", choices=("cuda", "cpu"), default="cuda")
    args = parser.parse_args()
    if args.device == "cuda" and not torch.cuda.is_available():
        parser.error("torch sees no GPU. To try this script without one, pass --device cpu.")

    texts = make_texts(args.batch_size * args.batches)
    batches = [texts[start :: args.batches] for start in range(args.batches)]
    config = {"handler": {"dtype": "float16"}, "pt2": {"compile": {"enable": args.compile}}}
    with tempfile.TemporaryDirectory() as name:
        folder = save_bert(Path(name))
        built_in = BuiltIn(folder, 0 if args.device == "cuda" else None, config)
        contenders: dict[str, Contender] = {"mserve": built_in}
        contenders |= {dtype: _eager(folder, args.device, dtype) for dtype in _GOALS}
        # The first round warms up.
        rounds = [[_rate(run, batches) for run in contenders.values()] for _ in range(6)][1:]

    ours, *theirs = map(statistics.median, zip(*rounds, strict=True))
    print(torch.cuda.get_device_name() if args.device == "cuda" else "CPU")
    print(json.dumps(built_in.describe()))
    print(f"mserve float16 {ours:8.0f}/s")
    missed = False
    for (dtype, goal), rate in zip(_GOALS.items(), theirs, strict=True):
        print(f"eager  {dtype} {rate:8.0f}/s: {ours / rate:.1f}x, against a goal of {goal}x")
        missed |= ours < goal * rate
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
