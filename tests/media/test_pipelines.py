import base64
import io
import wave

import numpy as np
import pytest
import transformers
from PIL import Image

from mserve_handlers.errors import HandlerError
from tests.media.recordings import audio_file, video_file, warble
from tests.media.served import (
    SENTIMENT,
    Served,
    b64,
    download,
    picture,
    refusal,
    save_tiny,
    transformer_sizes,
)

IMAGE = Image.open(io.BytesIO(picture()))
SIZE = {"height": 32, "width": 32}
VISION = transformer_sizes(image_size=32, patch_size=8)


def decoded(text):
    return np.asarray(Image.open(io.BytesIO(base64.b64decode(text))))


@pytest.fixture(scope="module")
def tokenizer():
    return transformers.AutoTokenizer.from_pretrained(download(SENTIMENT, weights=False))


@pytest.fixture
def tiny(tmp_path):
    """The handler and the plain pipeline, on one small model."""

    def build(task, class_name, model_type, processor, **config):
        save_tiny(tmp_path, getattr(transformers, class_name), model_type, processor, **config)
        return Served(tmp_path, task=task), transformers.pipeline(task, tmp_path)

    return build


def test_objects_are_detected_and_no_parameter_can_replace_the_image(tiny, tmp_path):
    processor = transformers.YolosImageProcessor(size=SIZE)
    config = VISION | {"image_size": [32, 32], "num_detection_tokens": 4}
    served, plain = tiny(
        "object-detection", "AutoModelForObjectDetection", "yolos", processor, **config
    )
    assert served.ask(b64(picture()), threshold=0) == plain(IMAGE, threshold=0) != []
    (file := tmp_path / "secret.png").write_bytes(picture())
    assert "never opened" in refusal(served.ask(str(file)))
    assert "'images' is not supported" in refusal(served.ask(b64(picture()), images=str(file)))
    assert "threshold is 2" in refusal(served.ask(b64(picture()), threshold=2))


def test_masks_come_back_as_images(tiny):
    processor = transformers.SegformerImageProcessor(size=SIZE)
    served, plain = tiny(
        "image-segmentation", "AutoModelForSemanticSegmentation", "segformer", processor
    )
    for got, expected in zip(served.batch(picture())[0], plain(IMAGE), strict=True):
        assert got["label"] == expected["label"]
        assert np.array_equal(decoded(got["mask"]), expected["mask"])


def test_depths_come_back_exactly(tiny):
    processor = transformers.GLPNImageProcessor()
    served, plain = tiny("depth-estimation", "AutoModelForDepthEstimation", "glpn", processor)
    (reply,) = served.batch(picture())
    assert np.array_equal(decoded(reply["predicted_depth"]), plain(IMAGE)["predicted_depth"])


def test_images_are_matched_to_labels(tiny, tokenizer):
    images = transformers.CLIPImageProcessor(size={"shortest_edge": 32}, crop_size=SIZE)
    text = transformer_sizes(vocab_size=len(tokenizer), eos_token_id=tokenizer.sep_token_id)
    served, plain = tiny(
        "zero-shot-image-classification",
        "AutoModel",
        "clip",
        transformers.CLIPProcessor(images, tokenizer),
        text_config=text,
        vision_config=VISION,
    )
    labels = {"candidate_labels": ["cat", "dog"]}
    assert served.ask(b64(picture()), **labels) == plain(IMAGE, **labels)
    assert "candidate_labels" in refusal(served.batch(picture())[0])
    refusal(served.ask(b64(picture()), hypothesis_template="{0.__class__}", **labels))


@pytest.mark.parametrize("chat", [False, True])
def test_an_image_and_a_prompt_give_text(tiny, tokenizer, chat):
    tokenizer = type(tokenizer).from_pretrained(
        tokenizer.name_or_path, extra_special_tokens={"image_token": "[unused0]"}
    )
    tokenizer.model_input_names = ["input_ids", "attention_mask"]
    images = transformers.CLIPImageProcessor(size={"shortest_edge": 32}, crop_size=SIZE)
    template = "[unused0] {{ messages[0].content[1].text }}" if chat else None
    served, plain = tiny(
        "image-text-to-text",
        "AutoModelForImageTextToText",
        "llava",
        transformers.LlavaProcessor(images, tokenizer, patch_size=8, chat_template=template),
        text_config=transformer_sizes(model_type="llama", vocab_size=len(tokenizer)),
        vision_config=VISION | {"model_type": "clip_vision_model"},
        image_token_index=tokenizer.image_token_id,
    )
    (expected,) = plain(IMAGE, "[unused0] What?", max_new_tokens=3, return_full_text=False)
    inputs = {"image": b64(picture()), "text": "What?" if chat else "[unused0] What?"}
    (reply,) = served.ask(inputs, max_new_tokens=3)
    assert reply["generated_text"].strip() == expected["generated_text"].strip() != ""
    messages = [{"role": "user", "content": [{"type": "image", "path": "secret.png"}]}]
    assert "must be a string" in refusal(served.ask(inputs | {"text": messages}))


def test_an_image_encoder_with_a_text_decoder_gives_text(tmp_path, tokenizer):
    images = transformers.ViTImageProcessor(size=SIZE)
    decoder = {"d_model": 32, "decoder_layers": 1, "decoder_attention_heads": 2, "init_std": 0.5}
    decoder |= {"vocab_size": len(tokenizer), "decoder_ffn_dim": 32, "max_position_embeddings": 9}
    parts = {
        "encoder": VISION | {"model_type": "vit"},
        "decoder": decoder | {"model_type": "trocr"},
    }
    auto_class, start = transformers.AutoModelForImageTextToText, tokenizer.cls_token_id
    save_tiny(
        tmp_path,
        auto_class,
        "vision-encoder-decoder",
        images,
        decoder_start_token_id=start,
        **parts,
    )
    tokenizer.save_pretrained(tmp_path)
    pixels = images(IMAGE, return_tensors="pt")
    (ids,) = auto_class.from_pretrained(tmp_path).generate(**pixels, max_new_tokens=8)
    text = tokenizer.decode(ids, skip_special_tokens=True)

    served = Served(tmp_path)
    assert served.batch(picture()) == [[{"generated_text": text}]]
    whole, rest = (
        served.ask(b64(picture()), text="total", return_full_text=full)[0]["generated_text"]
        for full in (True, False)
    )
    assert whole.startswith("total") and "total" not in rest and whole.endswith(rest[-9:])
    assert "room for 8 tokens" in refusal(served.ask(b64(picture()), max_new_tokens=9))


def test_sounds_are_classified(tiny):
    served, plain = tiny(
        "audio-classification",
        "AutoModelForAudioClassification",
        "wav2vec2",
        transformers.Wav2Vec2FeatureExtractor(),
        **transformer_sizes(conv_dim=[8] * 7, num_conv_pos_embedding_groups=2),
    )
    assert served.batch(audio_file(warble(1))) == [plain(warble(1))]


def test_a_video_is_classified_by_evenly_spaced_frames(tiny):
    processor = transformers.VideoMAEVideoProcessor(size={"shortest_edge": 32}, crop_size=SIZE)
    config = VISION | {"num_frames": 4}
    served, plain = tiny(
        "video-classification", "AutoModelForVideoClassification", "videomae", processor, **config
    )
    frames = np.random.default_rng(0).integers(0, 256, (12, 32, 32, 3), np.uint8)
    whole, short = served.batch(video_file(frames), video_file(frames[:2]))
    assert whole == plain(frames[::3])
    assert "has 2 frames" in refusal(short)


def test_speech_comes_back_as_a_wav_file(tiny, tokenizer):
    config = transformer_sizes(vocab_size=len(tokenizer), initializer_range=0.02)
    config |= {"upsample_initial_channel": 32, "flow_size": 8, "ffn_dim": 8, "speaking_rate": 10.0}
    config |= {"resblock_kernel_sizes": [3], "use_stochastic_duration_prediction": False}
    served, _ = tiny("text-to-audio", "AutoModelForTextToWaveform", "vits", tokenizer, **config)
    with wave.open(io.BytesIO(served.ask("Good morning."))) as sound:
        assert (sound.getframerate(), sound.getnchannels()) == (16_000, 1)
        assert sound.getnframes() > 0
    assert "takes 512" in refusal(served.ask("word " * 600))


def test_a_model_without_the_tasks_head_is_refused(tmp_path):
    processor = transformers.YolosImageProcessor(size=SIZE)
    config = VISION | {"image_size": [32, 32]}
    save_tiny(tmp_path, transformers.AutoModel, "yolos", processor, **config)
    with pytest.raises(HandlerError, match="random weights"):
        Served(tmp_path, task="object-detection")
    with pytest.raises(HandlerError, match="Unknown task"):
        Served(tmp_path, task="palm-reading")
