"""Decodes audio and video with PyAV, whose wheels bring their own codecs."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mserve_handlers.extras import require
from mserve_handlers.huggingface.bodies import BadInput
from mserve_handlers.huggingface.media.uploads import file_bytes

require("av", "audio")

import av  # noqa: E402
from av.container import InputContainer  # noqa: E402

# Hours of silence compress to a few kB, so the size of a request bounds nothing.
_MAX_AUDIO_S = 1800
_MAX_FRAME_S = 60
_MAX_VIDEO_FRAMES = 54_000
_MAX_VIDEO_PIXELS = 4096 * 2304
# Below this, a model's first convolution may have nothing to cover.
_MIN_AUDIO_S = 0.1
# Self-contained formats only. A playlist would make FFmpeg open the files and URLs that it names.
_FORMATS = "aac,aiff,amr,asf,au,avi,caf,flac,gif,matroska,mov,mp3,ogg,w64,wav"


def read_audio(value: Any, rate_hz: int) -> NDArray[np.float32]:
    """The first audio track, in mono at the model's rate."""
    resampler = av.AudioResampler("flt", "mono", rate_hz)
    pieces = []
    count = 0
    with _opened(value, "audio", "WAV, FLAC, MP3, Ogg, M4A or WebM") as container:
        # None makes the resampler give up the samples that it holds back.
        for frame in chain(container.decode(audio=0), [None]):
            # A header that claims 1 Hz makes one frame last for hours.
            if frame and frame.samples > _MAX_FRAME_S * frame.sample_rate:
                raise BadInput(f"The audio's rate is only {frame.sample_rate} Hz. Export it again.")
            for piece in resampler.resample(frame):
                pieces.append(piece.to_ndarray()[0])
                count += piece.samples
            if count > _MAX_AUDIO_S * rate_hz:
                raise BadInput(f"The audio lasts over {_MAX_AUDIO_S} s. Send it in parts.")
    if count < _MIN_AUDIO_S * rate_hz:
        raise BadInput(f"The audio lasts {count / rate_hz:.3f} s. Send at least {_MIN_AUDIO_S} s.")
    samples = np.concatenate(pieces, dtype=np.float32)
    if not np.isfinite(samples).all():
        raise BadInput("The audio has samples that are NaN or infinite. Export it again.")
    return samples


def read_frames(value: Any, count: int) -> NDArray[np.uint8]:
    """`count` RGB frames, evenly spaced. Decoding twice spares holding all the others."""
    total = sum(1 for _ in _frames(value))
    if total < count:
        raise BadInput(f"The video has {total} frames, but the model takes {count}.")
    wanted = {index * total // count for index in range(count)}
    chosen = [frame for index, frame in enumerate(_frames(value)) if index in wanted]
    alike = (frame.reformat(chosen[0].width, chosen[0].height, "rgb24") for frame in chosen)
    return np.stack([frame.to_ndarray() for frame in alike], dtype=np.uint8)


def _frames(value: Any) -> Iterator[av.VideoFrame]:
    with _opened(value, "video", "MP4, WebM or AVI") as container:
        for index, frame in enumerate(container.decode(video=0)):
            if index == _MAX_VIDEO_FRAMES or frame.width * frame.height > _MAX_VIDEO_PIXELS:
                raise BadInput(
                    f"The video has over {_MAX_VIDEO_FRAMES} frames, or is larger than 4K. "
                    "Send a shorter or smaller one."
                )
            yield frame


@contextmanager
def _opened(value: Any, kind: str, formats: str) -> Iterator[InputContainer]:
    file = io.BytesIO(file_bytes(value))
    try:
        with av.open(file, "r", container_options={"format_whitelist": _FORMATS}) as container:
            if not getattr(container.streams, kind):
                raise BadInput(f"The file has no {kind} track. Send a {formats} file.")
            yield container
    except (av.FFmpegError, ValueError, OSError) as error:
        cause = getattr(error, "strerror", None) or error
        raise BadInput(
            f"Cannot decode the {kind}: {cause}. Send a whole {formats} file. "
            "URLs, paths and playlists are never opened."
        ) from error
