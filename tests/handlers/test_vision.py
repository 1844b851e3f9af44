import base64
import io

import pytest
import torch
from PIL import Image
from torchvision import transforms
from torchvision.transforms import v2

from mserve_handlers.errors import PredictionException
from mserve_handlers.vision.classifier import ImageClassifier
from mserve_handlers.vision.detector import ObjectDetector
from mserve_handlers.vision.segmenter import ImageSegmenter


def saved(image, file_format):
    file = io.BytesIO()
    image.save(file, file_format)
    return bytearray(file.getvalue())


def png(mode="RGB", colour=(128, 128, 128), size=(12, 8)):
    return saved(Image.new(mode, size, colour), "PNG")


def greys():
    """One grey picture, in each way that a file may hold it in a single channel."""
    indexed = Image.new("P", (12, 8), 1)
    indexed.putpalette([255, 0, 0, 128, 128, 128])
    deep = [("I;16", "PNG"), ("I;16B", "TIFF"), ("I", "PPM")]
    files = [saved(Image.new(mode, (12, 8), 128 * 257), kind) for mode, kind in deep]
    return [png("L", 128), saved(indexed, "PNG"), *files]


def classifier(channels=3):
    torch.manual_seed(0)
    handler = ImageClassifier()
    handler.model = torch.nn.Sequential(
        torch.nn.Conv2d(channels, 3, 1), torch.nn.AdaptiveAvgPool2d(1), torch.nn.Flatten()
    )
    return handler


def digit_classifier():
    handler = classifier(channels=1)
    handler.image_processing = transforms.Compose([transforms.ToTensor()])
    return handler


def test_the_same_picture_gets_the_same_classes_however_it_is_sent(make_context, call):
    handler = classifier()
    handler.mapping = {"0": "cat", "1": "dog", "2": "eel"}
    text = base64.b64encode(png()).decode()
    forms = [
        {"data": png()},
        *greys(),
        png("RGBA", (128, 128, 128, 255)),
        saved(Image.new("CMYK", (12, 8), (127, 127, 127, 0)), "TIFF"),
        text,
        f"data:image/png;base64,{text}",
    ]
    first, *others = call(handler.handle, make_context(), *forms)
    assert set(first) == {"cat", "dog", "eel"}
    assert list(first.values()) == sorted(first.values(), reverse=True)
    assert others == [pytest.approx(first)] * len(others)


def test_a_one_channel_model_still_gets_one_channel(make_context, call):
    as_image, as_list = png("L", 255, (2, 2)), [[[1, 1], [1, 1]]]
    first, second = call(digit_classifier().handle, make_context(), as_image, as_list)
    assert first == pytest.approx(second)


@pytest.mark.parametrize(
    "steps", [[transforms.ToTensor()], [v2.ToImage(), v2.ToDtype(torch.float32, scale=True)]]
)
def test_palettes_and_16_bits_reach_a_one_channel_model_as_brightness(steps, make_context, call):
    handler = classifier(channels=1)
    handler.image_processing = transforms.Compose(steps)
    first, *others = call(handler.handle, make_context(), *greys())
    assert others == [pytest.approx(first)] * len(others)


def test_a_handler_that_spreads_grey_over_three_channels_still_gets_grey(make_context, call):
    to_tensor, in_pipeline, in_model = transforms.ToTensor(), classifier(), classifier()
    in_pipeline.image_processing = transforms.Compose([to_tensor, lambda x: x.repeat(3, 1, 1)])
    in_model.image_processing = transforms.Compose([to_tensor, transforms.Normalize([0], [1])])
    in_model.model.register_forward_pre_hook(lambda _, args: args[0].repeat(1, 3, 1, 1))
    first, *others = call(in_pipeline.handle, make_context(), *greys())
    others += call(in_model.handle, make_context(), *greys())
    assert others == [pytest.approx(first)] * len(others)


def test_a_sliver_is_refused_only_where_it_would_be_scaled_up(make_context, call):
    sliver = png("L", 128, (1, 101))
    assert call(digit_classifier().handle, make_context(), sliver)
    with pytest.raises(PredictionException, match="1 by 101 pixels"):
        call(classifier().handle, make_context(), sliver)


def test_float_pixels_are_not_guessed_at(make_context, call):
    with pytest.raises(PredictionException, match="8 or 16 unsigned bits"):
        call(classifier().handle, make_context(), saved(Image.new("F", (2, 2), 0.5), "TIFF"))


def test_of_two_classes_with_one_name_the_likelier_is_given():
    handler = classifier()
    handler.mapping = {"0": "crane", "1": "crane", "2": "eel"}
    (best,) = handler.postprocess(torch.tensor([[0.7, 0.1, 0.2]]).log())
    assert best == pytest.approx({"crane": 0.7, "eel": 0.2})


@pytest.mark.parametrize(
    "row", [b"", b"words", png(size=(99, 99))[:60], "é", {"file": png()}, {"body": {"url": "x"}}]
)
def test_an_undecodable_image_is_the_callers_fault(row, make_context, call):
    with pytest.raises(PredictionException) as raised:
        call(classifier().handle, make_context(), row)
    assert raised.value.error_code == 400


def test_so_is_one_that_pillow_has_no_decoder_for(make_context, call):
    texture = saved(Image.new("RGB", (4, 4)), "DDS")
    texture[80:88] = b"\x04\0\0\0what"
    with pytest.raises(PredictionException, match="Cannot decode"):
        call(classifier().handle, make_context(), texture)


def test_too_many_pixels_names_the_setting(make_context, call, monkeypatch):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 10)
    with pytest.raises(PredictionException, match="limit_max_image_pixels"):
        call(classifier().handle, make_context(), png())


def test_that_setting_lifts_the_limit_for_any_handler(tmp_path, run_script):
    (tmp_path / "own.py").write_text("def handle(data, context): pass")
    script = """
from PIL import Image
from mserve_handlers import context, loader
loader.load_handler("own.py", context.Context("m", ".", None, 1, None, "", False))
print(Image.MAX_IMAGE_PIXELS)"""
    assert run_script(script) == "None"


def test_explanations_follow_each_requests_target(make_context, call):
    handler, white = digit_classifier(), png("L", 255, (1, 1))
    rows = {"data": white, "target": bytearray(b"2")}, white
    explained = torch.tensor(call(handler.handle, make_context(), *rows, explain="True"))
    # A linear model's attribution for an input of one is its weight.
    torch.testing.assert_close(
        explained, handler.model[0].weight[[2, 0]].detach(), check_dtype=False
    )
    with pytest.raises(PredictionException, match="from 0 to 2"):
        call(handler.handle, make_context(), {"data": white, "target": 3}, explain="True")


class Detector(torch.nn.Module):
    def forward(self, images):
        return [
            {
                "boxes": torch.tensor([[0, 0, image.shape[2], image.shape[1]], [1, 1, 2, 2]]),
                "labels": torch.tensor([1, 0]),
                "scores": torch.tensor([0.5, 0.25]),
            }
            for image in images
        ]


def test_the_detector_takes_images_of_different_sizes(make_context, call):
    handler = ObjectDetector()
    handler.model = Detector()
    assert call(handler.handle, make_context(), png(), png(size=(5, 6))) == [
        [{"1": [0, 0, 12, 8], "score": 0.5}],
        [{"1": [0, 0, 5, 6], "score": 0.5}],
    ]
    with pytest.raises(PredictionException, match="no explanations"):
        call(handler.handle, make_context(), png(), explain="True")


class ScriptedDetector(torch.nn.Module):
    def forward(self, images: list[torch.Tensor]):
        found = {"boxes": torch.ones(1, 4), "labels": torch.tensor([7]), "scores": torch.ones(1)}
        return {"loss": torch.zeros(1)}, [found for _ in images]


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_the_detector_runs_torchscript(make_context, call):
    handler = ObjectDetector()
    handler.model = torch.jit.script(ScriptedDetector())
    assert call(handler.handle, make_context(), png()) == [[{"7": [1, 1, 1, 1], "score": 1}]]


def test_the_segmenter_gives_each_pixel_a_class_and_a_probability(make_context, call):
    handler = ImageSegmenter()
    handler.model = lambda images: {"out": images}
    (pixels,) = call(handler.handle, make_context(), png(colour=(0, 255, 0)))
    assert torch.tensor(pixels).shape == (224, 224, 2)
    assert pixels[0][0] == [1.0, pytest.approx(0.975, abs=0.01)]
