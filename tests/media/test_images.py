import io
from pathlib import Path

import pytest
import torch
import transformers
from huggingface_hub import InferenceClient
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib.cbook import get_sample_data
from PIL import Image

from mserve_handlers.errors import HandlerError
from tests.media.served import Served, b64, download, picture, refusal, save_tiny, transformer_sizes

VIT = transformer_sizes(image_size=32, patch_size=8, num_labels=7)
PROCESSOR = transformers.ViTImageProcessor(size={"height": 32, "width": 32})


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    auto_class = transformers.AutoModelForImageClassification
    return Served(save_tiny(tmp_path_factory.mktemp("vit"), auto_class, "vit", PROCESSOR, **VIT))


def assert_same(reply, expected):
    assert [item["label"] for item in reply] == [item["label"] for item in expected]
    scores = [item["score"] for item in expected]
    assert [item["score"] for item in reply] == pytest.approx(scores, abs=1e-4)


def test_a_mixed_batch_equals_the_pipeline_and_a_bad_image_fails_alone(served):
    turned = Image.Exif()
    turned[0x0112] = 6
    files = [picture(seed, (20 + 9 * seed, 50)) for seed in range(9)]
    files += [picture(mode=mode) for mode in ("L", "P", "RGBA")]
    files += [picture(file_format="JPEG", exif=turned), picture(size=(1, 1))]
    bad, *replies = served.batch(files[0][:100], *files)
    assert "Cannot decode" in refusal(bad)
    plain = transformers.pipeline("image-classification", served.folder)
    for reply, file in zip(replies, files, strict=True):
        assert_same(reply, plain(Image.open(io.BytesIO(file))))


def test_a_photograph_with_a_faulty_tag_is_still_turned_upright(served):
    tags = Image.Exif()
    tags.update({0x0112: 6, 0x010F: "A camera"})
    sound = picture(file_format="JPEG", exif=tags)
    # The maker's name becomes the resolution, which must be a number.
    faulty = sound.replace(b"\x01\x0f\x00\x02", b"\x01\x1a\x00\x02")
    assert faulty != sound
    assert served.batch(faulty) == served.batch(sound)


def test_every_way_of_sending_an_image_gives_one_answer(served):
    text = b64(picture())
    wrapped = "\ufeff" + "\r\n".join(text[i : i + 76] for i in range(0, len(text), 76)) + "\r\n"
    url_safe = text.replace("+", "-").replace("/", "_").rstrip("=")
    bodies = (text, wrapped, url_safe, f"data:image/png;base64,{text}", {"inputs": text})
    (expected,) = served.batch(picture())
    for reply in (*served.batch(*bodies), *served.ask([text, text])):
        assert_same(reply, expected)


def test_five_labels_are_the_default_and_one_may_be_set(served):
    assert len(served.batch(picture())[0]) == 5
    assert len(Served(served.folder, top_k=1).batch(picture())[0]) == 1


def test_compiling_is_over_before_the_first_image(served):
    compiles, runs = [], []

    def backend(graph, _inputs):
        compiles.append(graph)
        return lambda *args: runs.append(graph) or graph(*args)

    torch.compiler.reset()
    compiled = Served(served.folder, pt2={"compile": {"enable": True, "backend": backend}})
    assert compiled.batch(b"", describe="True")[0]["compiled"] == "yes"
    compiles.clear()
    for files in ([picture()], [picture(seed) for seed in range(3)]):
        runs.clear()
        for reply, expected in zip(compiled.batch(*files), served.batch(*files), strict=True):
            assert_same(reply, expected)
        assert runs
    assert not compiles


def test_a_path_or_a_url_is_never_opened(served, tmp_path):
    (file := tmp_path / "cat.png").write_bytes(picture())
    for name in (str(file), file.as_uri()):
        for reply in (served.ask(name), *served.batch(name)):
            assert "never opened" in refusal(reply)


def test_bad_requests_name_their_cause(served):
    assert "empty" in refusal(served.batch(b"")[0])
    assert "Crop it" in refusal(served.batch(picture(size=(1, 5000)))[0])
    assert "from 1 to 64" in refusal(served.ask([]))
    assert "one file" in refusal(served.ask({"url": "x"}))
    assert "top_k" in refusal(served.ask(b64(picture()), top_k=0))


@settings(max_examples=100)
@given(body=st.binary(max_size=40) | st.text(max_size=40), start=st.sampled_from(["", "{", "iVBO"]))
def test_any_other_body_is_a_400(served, body, start):
    refusal(served.batch(start.encode() + (body if isinstance(body, bytes) else body.encode()))[0])


def test_a_model_with_no_image_processor_says_so(served, tmp_path):
    for name in ("config.json", "model.safetensors"):
        (tmp_path / name).symlink_to(served.folder / name)
    with pytest.raises(HandlerError, match="image processor cannot be loaded"):
        Served(tmp_path)


def test_the_hubs_client_classifies_a_photograph(server):
    server.start(f"resnet={download('microsoft/resnet-50')}")
    photograph = Path(get_sample_data("grace_hopper.jpg", asfileobj=False)).read_bytes()
    client = InferenceClient(f"{server.inference.url}/predictions/resnet", token="unused")
    labels = [item.label for item in client.image_classification(photograph)]
    assert len(labels) == 5
    assert "military uniform" in labels
    assert [item.label for item in client.image_classification(photograph, top_k=2)] == labels[:2]
    form = server.predict("resnet", files={"data": photograph}, data={"parameters": '{"top_k": 1}'})
    assert [item["label"] for item in form.json()] == labels[:1]
