import io

import pytest
import torch
from captum.attr import IntegratedGradients
from PIL import Image
from transformers import AutoImageProcessor, AutoModelForImageClassification, ViTImageProcessor

from tests.media.served import Served, b64, picture, refusal, save_tiny, transformer_sizes

CONFIGS = {
    "vit": transformer_sizes(image_size=32, patch_size=8),
    "resnet": {"embedding_size": 8, "hidden_sizes": [16, 32], "depths": [1, 1], "num_labels": 3},
}


@pytest.mark.parametrize("model_type", CONFIGS)
def test_importances_are_captums_own_summed_by_pixel(tmp_path, model_type):
    auto_class = AutoModelForImageClassification
    processor = ViTImageProcessor(size={"height": 32, "width": 32})
    folder = save_tiny(tmp_path, auto_class, model_type, processor, **CONFIGS[model_type])
    served = Served(folder, explain_chunk_tokens=28)
    (reply,) = served.batch(picture(), explain="True")

    model = auto_class.from_pretrained(folder)
    image = Image.open(io.BytesIO(picture()))
    pixels = AutoImageProcessor.from_pretrained(folder)(image, return_tensors="pt").pixel_values
    label = int(model(pixels).logits.argmax())
    values, delta = IntegratedGradients(lambda rows: model(rows).logits).attribute(
        pixels, target=label, return_convergence_delta=True
    )
    assert reply["target"] == {"label": served.ask(b64(picture()))[0]["label"]}
    expected = values[0].sum(0).float()
    assert torch.allclose(torch.tensor(reply["importances"]), expected, atol=1e-6)
    assert expected.abs().max() > 1e-4
    assert reply["delta"] == pytest.approx(delta.item(), abs=1e-4)

    other = (label + 1) % 3
    assert served.explain(b64(picture()), target=other)["target"] == {"label": f"LABEL_{other}"}
    assert "Cannot decode" in refusal(served.explain(b64(b"\0no image")))
