import base64
import io

import pytest
import torch
from PIL import Image
from torchvision import transforms

from mserve_handlers.errors import PredictionException
from mserve_handlers.vision.classifier import ImageClassifier
from mserve_handlers.vision.detector import ObjectDetector
from mserve_handlers.vision.segmenter import ImageSegmenter


def png(mode="RGB", colour=(128, 128, 128), size=(12, 8)):
    file = io.BytesIO()
    Image.new(mode, size, colour).save(file, "PNG")
    return bytearray(file.getvalue())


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
        png("L", 128),
        png("RGBA", (128, 128, 128, 255)),
        png("I;16", 128 * 257),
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
    "row", [b"", b"words", png(size=(99, 99))[:60], "é", {"file": png()}, {"body": {"url": "x"}}]
)
def test_an_undecodable_image_is_the_callers_fault(row, make_context, call):
    with pytest.raises(PredictionException) as raised:
        call(classifier().handle, make_context(), row)
    assert raised.value.error_code == 400


def test_too_many_pixels_names_the_setting(make_context, call, monkeypatch):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 10)
    with pytest.raises(PredictionException, match="limit_max_image_pixels"):
        call(classifier().handle, make_context(), png())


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
