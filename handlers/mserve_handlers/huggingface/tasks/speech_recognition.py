"""Speech to text, for recordings of any length."""

from collections.abc import Mapping, Sequence
from typing import Any

from mserve_handlers.huggingface.bodies import Payload
from mserve_handlers.huggingface.checkpoint import Checkpoint
from mserve_handlers.huggingface.media.loading import load_pipeline
from mserve_handlers.huggingface.media.parameters import GENERATION, TYPES
from mserve_handlers.huggingface.media.recordings import read_audio
from mserve_handlers.huggingface.media.turns import in_turn
from mserve_handlers.huggingface.media.uploads import read_upload
from mserve_handlers.huggingface.parameters import checked, ungrouped
from mserve_handlers.huggingface.settings import Settings

# Whisper's own window. For other models it bounds attention, whose memory is quadratic.
_WINDOW_S = 30


class SpeechRecognition:
    takes_media = True

    def __init__(self, checkpoint: Checkpoint, settings: Settings) -> None:
        self._pipeline = load_pipeline(checkpoint, settings)
        self._rate_hz: int = self._pipeline.feature_extractor.sampling_rate
        self._is_whisper = checkpoint.config.model_type == "whisper"
        self._generates: bool = self._pipeline.model.can_generate()
        names = (
            "return_timestamps",
            *(GENERATION if self._generates else ()),
            *(("language", "task") if self._is_whisper else ()),
        )
        self._parameters = {name: TYPES[name] for name in names}

    def prepare(self, row: Mapping[str, bytearray], content_type: str | None) -> Payload:
        payload = read_upload(row, content_type)
        return Payload(payload.inputs, checked(ungrouped(payload.parameters), self._parameters))

    def run(self, jobs: Sequence[Payload]) -> list[Any]:
        return [in_turn(self._transcribe, job.inputs, **job.parameters) for job in jobs]

    def describe(self) -> dict[str, Any]:
        return {
            "task": "automatic-speech-recognition",
            "sampling_rate": self._rate_hz,
            "parameters": list(self._parameters),
            "path": "pipeline",
            "path_detail": f"one recording at a time, in windows of {_WINDOW_S} s",
        }

    def _transcribe(
        self, file: Any, return_timestamps: bool | str = False, **generation: Any
    ) -> dict[str, Any]:
        samples = read_audio(file, self._rate_hz)
        options: dict[str, Any] = {"generate_kwargs": generation}
        if return_timestamps:
            # The Inference API asks with true, but a CTC model has no segments, only words.
            by_word = return_timestamps is True and not self._generates
            options["return_timestamps"] = "word" if by_word else return_timestamps
        if len(samples) > _WINDOW_S * self._rate_hz:
            if self._is_whisper:
                # Whisper starts each window at the last timestamp of the one before.
                options.setdefault("return_timestamps", True)
            else:
                options |= {"chunk_length_s": _WINDOW_S, "ignore_warning": True}
        output = self._pipeline(samples, **options)
        return {key: output[key] for key in ("text", "chunks")[: 2 if return_timestamps else 1]}
