"""Runs transformers' own `generate` one step at a time, for what cannot share a batch."""

from collections.abc import Generator

import torch
from greenlet import getcurrent, greenlet
from torch import Tensor
from transformers import StoppingCriteriaList

from mserve_handlers.huggingface.generation.model import LanguageModel
from mserve_handlers.huggingface.generation.sequence import Sequence


def generate_alone(model: LanguageModel, sequence: Sequence) -> Generator[None]:
    """Yields after each step. `generate` cannot pause, so it runs in a greenlet."""
    engine = getcurrent()

    def after_step(tokens: Tensor, scores: object) -> Tensor:
        if sequence.beams == 1:
            sequence.accept(int(tokens[0, -1]))
        engine.switch()
        return tokens.new_zeros(len(tokens), dtype=torch.bool)

    def run() -> None:
        output = sequence.generate(stopping_criteria=StoppingCriteriaList([after_step]))
        # Only now is the best beam known.
        tokens = output[0, 1 if model.has_encoder else len(sequence.order.prompt) :].tolist()
        for count, token in enumerate(tokens, 1):
            if not sequence.ended:
                sequence.accept(token, is_last=count == len(tokens))

    # `generate` samples from the device's one generator, so each sequence swaps in its own state.
    device = model.device
    is_gpu = device.type == "cuda"
    sampler = torch.cuda.default_generators[device.index] if is_gpu else torch.default_generator
    state = sampler.manual_seed(sequence.order.seed).get_state()
    loop = greenlet(run)
    try:
        while not (loop.dead or sequence.ended):
            sampler.set_state(state)
            loop.switch()
            state = sampler.get_state()
            yield
    finally:
        loop.throw()  # Unwinds `generate`, which frees its cache.
