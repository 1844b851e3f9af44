"""Times one explanation of a 20-word sentence against Captum's own, with the same steps.

python benchmarks/explanations.py [--model NAME_OR_FOLDER] [--steps N] [--chunk-tokens N]
"""

import argparse
import statistics
import time
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path
from typing import Any

import torch
from captum.attr import LayerIntegratedGradients
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from mserve_archiver.hub import download
from mserve_handlers.huggingface.checkpoint import Checkpoint
from mserve_handlers.huggingface.explain import Explainer
from mserve_handlers.huggingface.settings import Settings

SENTENCE = (
    "The first half of the film drags a little, and yet by the end nobody wanted to leave "
    "the cinema."
)
# The max_length of TorchServe's Hugging Face example.
PADDED_TOKENS = 150


def captum(folder: Path, steps: int, **padding: Any) -> Callable[[], object]:
    """All the steps in one pass, on the embeddings, against padding: the example's way."""
    model = AutoModelForSequenceClassification.from_pretrained(folder)
    tokenizer = AutoTokenizer.from_pretrained(folder)
    encoded = tokenizer(SENTENCE, return_tensors="pt", return_special_tokens_mask=True, **padding)
    ids, mask = encoded["input_ids"], encoded["attention_mask"]
    baseline = ids.where(encoded["special_tokens_mask"].bool(), tokenizer.pad_token_id)
    method = LayerIntegratedGradients(
        lambda rows, masks: model(rows, attention_mask=masks).logits, model.base_model.embeddings
    )
    return lambda: method.attribute(
        ids, baseline, 1, (mask,), n_steps=steps, return_convergence_delta=True
    )


def chunk_times_s(explainer: Explainer) -> list[float]:
    work = explainer.explain({"body": bytearray(SENTENCE.encode())}, "text/plain").work
    marks = [time.perf_counter(), *(time.perf_counter() for _ in work), time.perf_counter()]
    return [end - start for start, end in pairwise(marks)]


def time_s(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    default_model = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    parser.add_argument("--model", default=default_model)
    parser.add_argument("--steps", type=int, default=Settings().explain_steps)
    parser.add_argument("--chunk-tokens", type=int, default=Settings().explain_chunk_tokens)
    parser.add_argument("--repeats", type=int, default=5, help="the median is reported")
    arguments = parser.parse_args()
    folder = Path(arguments.model) if Path(arguments.model).is_dir() else download(arguments.model)

    settings = Settings(
        task="text-classification",
        explain_steps=arguments.steps,
        explain_chunk_tokens=arguments.chunk_tokens,
    )
    explainer = Explainer(Checkpoint(folder, torch.device("cpu"), False), settings)
    chunk_times_s(explainer)  # The first one loads the model.
    paddings: dict[str, dict[str, Any]] = {
        f"Captum, padded to {PADDED_TOKENS}": {
            "padding": "max_length",
            "max_length": PADDED_TOKENS,
        },
        "Captum, unpadded": {},
    }
    peers = {name: captum(folder, arguments.steps, **how) for name, how in paddings.items()}
    ours, theirs = [], {name: [] for name in peers}
    for _ in range(arguments.repeats):
        ours.append(chunk_times_s(explainer))
        for name, explain in peers.items():
            theirs[name].append(time_s(explain))

    ours_s = statistics.median(map(sum, ours))
    print(f"{arguments.steps} steps, {torch.get_num_threads()} threads")
    print(f"{'mserve':24}{ours_s:6.2f} s, in chunks of at most {max(map(max, ours)):.2f} s")
    for name, times_s in theirs.items():
        theirs_s = statistics.median(times_s)
        print(f"{name:24}{theirs_s:6.2f} s, {theirs_s / ours_s:.1f} times mserve's")


if __name__ == "__main__":
    main()
