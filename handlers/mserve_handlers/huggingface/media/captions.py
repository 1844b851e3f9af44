"""Text from an image, by a model that joins an image encoder to a text decoder, as TrOCR does.

transformers' pipeline cannot run these: it needs a processor, and a prompt beside the image.
"""

from collections.abc import Mapping
from typing import Any

from transformers import BatchFeature, VisionEncoderDecoderModel

from mserve_handlers.huggingface.bodies import BadInput
from mserve_handlers.huggingface.checkpoint import Checkpoint
from mserve_handlers.huggingface.media.images import PixelReader
from mserve_handlers.huggingface.settings import Settings
from mserve_handlers.huggingface.tokens import refuse_strays

# As in transformers' pipelines. Left to itself, `generate` stops after 20.
_USUAL_NEW_TOKENS = 256


class CaptionPipeline:
    """Called as the image-text-to-text pipeline is. The text goes on from the prompt, if any."""

    processor = None

    def __init__(self, checkpoint: Checkpoint, settings: Settings) -> None:
        self.tokenizer = checkpoint.load_tokenizer()
        self._reader = PixelReader(checkpoint, settings)
        self._model: Any = checkpoint.load_model(
            VisionEncoderDecoderModel, settings.dtype, unused=("encoder.pooler.",)
        )

    def __call__(
        self, images: Any, text: str, return_full_text: bool, generate_kwargs: Mapping[str, Any]
    ) -> list[dict[str, str]]:
        model = self._model
        inputs = BatchFeature(self._reader.convert(images))
        prompt = self.tokenizer.encode(text, add_special_tokens=False)
        refuse_strays(self.tokenizer, prompt, model.config.decoder.vocab_size)
        if prompt:
            inputs.update(BatchFeature({"decoder_input_ids": [prompt]}, "pt"))
        options = {**generate_kwargs, "max_new_tokens": self._length(prompt, generate_kwargs)}
        (ids,) = model.generate(**inputs.to(model.dtype).to(model.device), **options).tolist()
        if prompt and not return_full_text:
            # `generate` may have put its start token before the prompt.
            ids = ids[len(prompt) + (ids[: len(prompt)] != prompt) :]
        return [{"generated_text": str(self.tokenizer.decode(ids, skip_special_tokens=True))}]

    def _length(self, prompt: list[int], options: Mapping[str, Any]) -> int:
        positions = getattr(self._model.config.decoder, "max_position_embeddings", None)
        room = positions - len(prompt) - 1 if positions else float("inf")
        usual = self._model.generation_config.max_new_tokens or _USUAL_NEW_TOKENS
        length = options.get("max_new_tokens", max(1, min(usual, room)))
        if length > room:
            raise BadInput(
                f"The model has room for {max(room, 0)} tokens after the prompt, not {length}. "
                "Lower max_new_tokens, or shorten the prompt."
            )
        return int(length)
