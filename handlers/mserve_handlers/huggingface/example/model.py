"""What the example's four modes share: its tokenizer, its model and its explanations."""

import functools
from collections.abc import Generator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import torch
from torch import Tensor
from transformers import PreTrainedTokenizerBase

from mserve_handlers.errors import HandlerError
from mserve_handlers.huggingface.bodies import BadInput
from mserve_handlers.huggingface.checkpoint import Checkpoint
from mserve_handlers.huggingface.example.files import load_tokenizer
from mserve_handlers.huggingface.example.setup import Setup
from mserve_handlers.huggingface.runner import Reader, Runner
from mserve_handlers.huggingface.settings import Settings
from mserve_handlers.huggingface.tasks.encoder import PROBE
from mserve_handlers.huggingface.tokens import CHARACTERS_PER_TOKEN, Tokens, refuse_strays

if TYPE_CHECKING:
    from mserve_handlers.huggingface.explain.embeddings import Pick, TokenAttributor

Reply = Generator[None, None, dict[str, Any]]


class Archive(NamedTuple):
    folder: Path
    # The manifest's serialized file, which only TorchScript needs.
    weights: str | None
    device: torch.device
    setup: Setup
    settings: Settings
    compile_options: dict[str, Any] | None


class Mode:
    auto_class: ClassVar[Any]
    forward_options: ClassVar[dict[str, Any]] = {}

    def __init__(self, archive: Archive) -> None:
        self.archive = archive
        self.max_length = archive.setup.max_length
        self.is_traced = archive.setup.save_mode == "torchscript"
        self.model: Any = self._load_traced() if self.is_traced else self._load_plain()
        self.runner: Runner | None = None
        trusted = archive.settings.trust_remote_code
        self.tokenizer = load_tokenizer(archive.folder, archive.setup, trusted)

    def predict(self, sequences: Sequence[Tokens]) -> list[Any]:
        raise NotImplementedError

    def explain(self, tokens: Tokens, target: Any) -> Reply:
        raise NotImplementedError

    def encode(self, parts: Sequence[str]) -> Tokens:
        """As in the example, long text is cut and the model is given no token types."""
        kept = [_within_limit(self.tokenizer, part, self.max_length) for part in parts]
        ids = self.tokenizer(*kept, truncation=True, max_length=self.max_length)["input_ids"]
        if not ids:
            raise BadInput("The input has no tokens that this model knows. Send some words.")
        if not self.is_traced:
            refuse_strays(self.tokenizer, ids, self.model.config.vocab_size)
        return {"input_ids": ids}

    def padded(self, tokens: Tokens) -> list[int]:
        ids = tokens["input_ids"]
        return ids + [self.tokenizer.pad_token_id or 0] * (self.max_length - len(ids))

    @torch.inference_mode()
    def padded_outputs(self, tokens: Tokens) -> list[Tensor]:
        """The plain model's logits for one sequence, padded as a traced model needs it."""
        real, ids = len(tokens["input_ids"]), self.padded(tokens)
        device = self.archive.device
        mask = (torch.arange(len(ids), device=device) < real).long()[None]
        output = self.model(torch.tensor([ids], device=device), mask)
        return [logits[0] for logits in (output.values() if isinstance(output, dict) else output)]

    def words(self, tokens: Tokens) -> list[str]:
        pieces = self.tokenizer.convert_ids_to_tokens(tokens["input_ids"])
        # Byte-level tokenizers write a leading space as this letter.
        return [piece.replace("Ġ", "") for piece in pieces]

    def importances(self, tokens: Tokens, pick: "Pick") -> Reply:
        steps = self.archive.settings.explain_steps
        attribution = yield from self.attributor.attribute(tokens, pick, steps)
        scaled = torch.nn.functional.normalize(attribution.values, dim=0)
        return {
            "words": self.words(tokens),
            "importances": scaled.tolist(),
            "delta": attribution.delta,
        }

    @functools.cached_property
    def attributor(self) -> "TokenAttributor":
        # Captum, and a model that the tuned path has not changed, are for explanations alone.
        from mserve_handlers.huggingface.explain.embeddings import TokenAttributor

        model = self._load_plain()
        layer = getattr(model.base_model, "embeddings", None)
        chunk_tokens = self.archive.settings.explain_chunk_tokens
        return TokenAttributor(model, self.tokenizer, chunk_tokens, layer, **self.forward_options)

    def start_runner(self, read: Reader, first_token_only: bool) -> None:
        """Put the model on the fastest path, for a mode whose replies do not show the padding."""
        if not self.is_traced:
            self.runner = Runner(
                self._checkpoint,
                self.model,
                read,
                [self.encode([text]) for text in PROBE],
                accelerate=self.archive.settings.accelerate,
                first_token_only=first_token_only,
            )

    @functools.cached_property
    def _checkpoint(self) -> Checkpoint:
        folder, _, device, _, settings, compile_options = self.archive
        return Checkpoint(folder, device, settings.trust_remote_code, compile_options)

    def _load_plain(self) -> Any:
        positions = getattr(self._checkpoint.config, "max_position_embeddings", 0)
        if 0 < positions < self.max_length:
            raise HandlerError(
                f"max_length is {self.max_length}, but the model has positions for {positions} "
                "tokens. Lower it."
            )
        return self._checkpoint.load_model(self.auto_class)

    def _load_traced(self) -> Any:
        if not self.archive.weights or self.archive.setup.mode == "text_generation":
            raise HandlerError(
                "save_mode is torchscript, which needs the traced model as --serialized-file, "
                "and cannot generate text. Package the model again, or use save_mode pretrained."
            )
        file = self.archive.folder / self.archive.weights
        return torch.jit.load(file, self.archive.device).eval()  # type: ignore[no-untyped-call]


def _within_limit(tokenizer: PreTrainedTokenizerBase, text: str, limit: int) -> str:
    """Drops text far beyond `limit` tokens, as truncating two long texts takes quadratic memory."""
    if len(text) <= 2 * limit:
        return text
    keeps_end = tokenizer.truncation_side == "left"
    size = limit * CHARACTERS_PER_TOKEN
    text = text[-size:] if keeps_end else text[:size]
    encodings = tokenizer(text, add_special_tokens=False, verbose=False).encodings
    if not encodings or len(offsets := encodings[0].offsets) <= 2 * limit:
        return text
    return text[offsets[-2 * limit][0] :] if keeps_end else text[: offsets[2 * limit][0]]
