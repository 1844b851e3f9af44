"""Text from a batched `generate` call, as it is produced."""

from typing import Any, Self

from transformers.generation.streamers import BaseStreamer, TextIteratorStreamer


class TextIteratorStreamerBatch(BaseStreamer):
    """Pass it as `generate`'s streamer. Each step yields a `{"text": ...}` for each prompt."""

    def __init__(
        self,
        tokenizer: Any,
        batch_size: int,
        skip_prompt: bool = False,
        timeout: float | None = None,
        **decode_kwargs: Any,
    ) -> None:
        self.batch_size = batch_size
        self.streamers: list[Any] = [
            TextIteratorStreamer(tokenizer, skip_prompt, timeout, **decode_kwargs)
            for _ in range(batch_size)
        ]

    def put(self, value: Any) -> None:
        if len(value) != self.batch_size:
            raise ValueError(
                f"The streamer was made with batch_size={self.batch_size}, "
                f"but generate() has {len(value)} sequences."
            )
        for streamer, tokens in zip(self.streamers, value.split(1), strict=True):
            streamer.put(tokens)

    def end(self) -> None:
        for streamer in self.streamers:
            streamer.end()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> list[dict[str, str]]:
        # Every streamer is read, even at the end, so that all are clean for the next batch.
        texts = [next(streamer, None) for streamer in self.streamers]
        parts = [{"text": text} for text in texts if text is not None]
        if len(parts) < self.batch_size:
            raise StopIteration
        return parts
