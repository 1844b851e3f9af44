import numpy as np
import pytest
import transformers
from huggingface_hub import InferenceClient
from safetensors.torch import load_file, save_file

from mserve_handlers.errors import PredictionException
from mserve_handlers.huggingface.media.recordings import read_audio
from tests.media.recordings import audio_file, warble
from tests.media.served import Served, b64, download, picture, refusal, save_tiny, transformer_sizes

TASK = "automatic-speech-recognition"


@pytest.fixture(scope="module")
def ctc(tmp_path_factory):
    source = download("facebook/wav2vec2-base-960h", weights=False)
    processor = transformers.AutoProcessor.from_pretrained(source)
    config = transformer_sizes(conv_dim=[8] * 7, num_conv_pos_embedding_groups=2)
    folder = tmp_path_factory.mktemp("ctc")
    save_tiny(folder, transformers.AutoModelForCTC, "wav2vec2", processor, **config)
    # The hub's own checkpoint lacks this, which only training uses.
    weights = load_file(folder / "model.safetensors")
    del weights["wav2vec2.masked_spec_embed"]
    save_file(weights, folder / "new")
    (folder / "new").replace(folder / "model.safetensors")
    return Served(folder)


def test_short_and_long_recordings_equal_the_pipeline_and_a_bad_one_fails_alone(ctc):
    plain = transformers.pipeline(TASK, ctc.folder)
    short, bad, long = ctc.batch(audio_file(warble(1)), b"RIFF\0\0", audio_file(warble(45)))
    assert short == plain(warble(1)) != {"text": ""}
    assert "Cannot decode the audio" in refusal(bad)
    assert long == plain(warble(45), chunk_length_s=30)
    timed = ctc.ask(b64(audio_file(warble(1))), return_timestamps=True)
    assert timed == plain(warble(1), return_timestamps="word")


@pytest.mark.parametrize(
    ("container", "codec"),
    [("wav", "pcm_s24le"), ("flac", "flac"), ("mp3", "mp3"), ("mp4", "aac"), ("webm", "libopus")],
)
def test_common_formats_are_mixed_down_and_resampled(container, codec):
    file = audio_file(warble(1, 48_000), 48_000, container, codec, "stereo")
    samples = read_audio(bytearray(file), 16_000)
    assert len(samples) == pytest.approx(16_000, rel=0.1)
    # Spectra, since a lossy codec may delay the sound.
    spectra = [np.abs(np.fft.rfft(sound, 20_000)) for sound in (samples, warble(1))]
    assert np.corrcoef(*spectra)[0, 1] > 0.95


def test_paths_and_playlists_are_never_opened(ctc, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "secret.wav").write_bytes(audio_file(warble(1)))
    playlist = b64(b"ffconcat version 1.0\nfile secret.wav\n")
    for inputs in ("secret.wav", str(tmp_path / "secret.wav"), playlist):
        assert "never opened" in refusal(ctc.ask(inputs))


@pytest.mark.parametrize(
    ("file", "cause"),
    [
        (lambda: audio_file(warble(0.01)), "Send at least"),
        (lambda: audio_file(warble(1) * np.nan), "NaN"),
        (lambda: audio_file(warble(1801, 400), 400), "lasts over 1800 s"),
        (lambda: picture(file_format="GIF"), "no audio track"),
    ],
)
def test_unusable_audio_names_its_cause(file, cause):
    with pytest.raises(PredictionException, match=cause):
        read_audio(bytearray(file()), 16_000)


def test_the_hubs_client_gets_whispers_own_text(server):
    folder = download("openai/whisper-tiny")
    server.start(f"whisper={folder}")
    plain = transformers.pipeline(TASK, folder)
    options = {"max_new_tokens": 6, "num_beams": 1, "language": "en"}
    client = InferenceClient(f"{server.inference.url}/predictions/whisper", token="unused")
    # Longer than Whisper's window, which the pipeline takes only with timestamps.
    expected = plain(warble(31), generate_kwargs=dict(options), return_timestamps=True)
    reply = client.automatic_speech_recognition(
        audio_file(warble(31)), extra_body={"generation_parameters": options}
    )
    assert (reply.text, reply.chunks) == (expected["text"], None)
    assert reply.text
    for parameters, cause in (({"language": "elvish"}, "elvish"), ({"inputs": "a"}, "'inputs'")):
        body = {"inputs": b64(audio_file(warble(1))), "parameters": parameters}
        reply = server.predict("whisper", json=body)
        assert (reply.status_code, cause in reply.text) == (400, True)
