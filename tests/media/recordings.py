"""Makes audio and video files in memory."""

import io

import av
import numpy as np


def warble(seconds, rate_hz=16_000):
    time = np.arange(int(seconds * rate_hz)) / rate_hz
    return (0.3 * np.sin(2 * np.pi * 300 * time + 40 * np.sin(5 * time))).astype(np.float32)


def audio_file(samples, rate_hz=16_000, container="wav", codec="pcm_f32le", layout="mono"):
    file = io.BytesIO()
    with av.open(file, "w", container) as output:
        stream = output.add_stream(codec, rate_hz, layout=layout)
        frame = av.AudioFrame.from_ndarray(samples[None], "flt", "mono")
        frame.sample_rate = rate_hz
        output.mux([*stream.encode(frame), *stream.encode(None)])
    return file.getvalue()


def video_file(frames):
    file = io.BytesIO()
    with av.open(file, "w", "avi") as output:
        stream = output.add_stream("png", 10, width=32, height=32, pix_fmt="rgb24")
        for frame in frames:
            output.mux(stream.encode(av.VideoFrame.from_ndarray(frame, "rgb24")))
        output.mux(stream.encode(None))
    return file.getvalue()
