"""Puts the weights, the names of their classes and a photograph in this folder."""

import json
import shutil
from pathlib import Path

from huggingface_hub import hf_hub_download
from matplotlib.cbook import get_sample_data
from torchvision.models import ResNet18_Weights

shutil.copyfile(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"), "model.safetensors")
names = dict(enumerate(ResNet18_Weights.DEFAULT.meta["categories"]))
Path("index_to_name.json").write_text(json.dumps(names))
# Captum depends on matplotlib, which comes with this portrait of Grace Hopper.
shutil.copyfile(str(get_sample_data("grace_hopper.jpg", asfileobj=False)), "photograph.jpg")
