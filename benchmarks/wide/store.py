"""The models and inputs, each made on first use and shared by both servers."""

import io
import json
import shutil
import subprocess
import sys
from functools import cached_property
from pathlib import Path

from mserve_archiver.hub import download

BIN = Path(sys.executable).parent
HANDLERS = Path(__file__).with_name("handlers")
_DISTILBERT = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
_RESNET = """from torchvision.models.resnet import BasicBlock, ResNet

class ResNet18(ResNet):
    def __init__(self):
        super().__init__(BasicBlock, [2, 2, 2, 2])
"""
_DIAMOND = """models:
  max-batch-delay: 0
  left: {url: length.mar}
  right: {url: length.mar}
dag:
  length: [left, right]
  left: [merge]
  right: [merge]
"""
_SETTINGS: dict[str, dict[str, object]] = {
    "overlapped": {"overlapSteps": True},
    "idle": {"minWorkers": 0, "maxWorkers": 0},
    "nap": {"maxWorkers": 8, "scaleDownDelay": 2},
}


def run(*command: object, cwd: Path | None = None) -> str:
    done = subprocess.run(list(map(str, command)), cwd=cwd, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"{command[0]} failed: {done.stderr or done.stdout}")
    return done.stdout


class Store:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def archive(self, name: str) -> str:
        if not (self.folder / f"{name}.mar").exists():
            settings = {"minWorkers": 1, "maxWorkers": 1} | _SETTINGS.get(name, {})
            (self.folder / "model-config.yaml").write_text(json.dumps(settings))
            flags = ("--model-name", name, "-c", "model-config.yaml", "--no-check")
            run(BIN / "mserve-archive", *flags, *self.contents(name), cwd=self.folder)
        return f"{name}.mar"

    def contents(self, name: str) -> tuple[object, ...]:
        """The archiver's flags for a model's handler and files."""
        match name:
            case "resnet":
                return ("--handler", "image_classifier", *self._resnet)
            case "distilbert":
                return ("--hf-model", self._distilbert)
            case "sentiment":
                files = ",".join(map(str, self._distilbert.iterdir()))
                return ("--handler", HANDLERS / "sentiment.py", "--extra-files", files)
            case "heavy":
                return ("--handler", HANDLERS / "heavy.py", "--serialized-file", self.heavy_weights)
            case "idle":
                return self.contents("length")
            case "steps" | "overlapped":
                return ("--handler", HANDLERS / "steps.py")
        return ("--handler", f"{HANDLERS / 'plain.py'}:{name}")

    def distilbert_copy(self, name: str) -> str:
        if not (self.folder / name).exists():
            shutil.copytree(self._distilbert, self.folder / name)
        return name

    @cached_property
    def workflow(self) -> str:
        self.archive("length")
        (self.folder / "spec.yaml").write_text(_DIAMOND)
        flags = ("--workflow-name", "diamond", "--spec-file", "spec.yaml")
        handler = ("--handler", HANDLERS / "plain.py")
        run(BIN / "mserve-archive", "workflow", *flags, *handler, cwd=self.folder)
        return "diamond.war"

    @cached_property
    def heavy_weights(self) -> Path:
        import torch

        block = torch.randn(2**24)  # 64 MB: far more than a compressor remembers.
        torch.save([block.clone() for _ in range(32)], path := self.folder / "heavy.pt")
        return path

    @cached_property
    def jpeg(self) -> bytes:
        from PIL import Image

        bands = [Image.effect_noise((160, 120), 60).resize((640, 480)) for _ in "RGB"]
        Image.merge("RGB", bands).save(buffer := io.BytesIO(), "JPEG")
        return buffer.getvalue()

    @cached_property
    def certificate(self) -> dict[str, object]:
        key, certificate = self.folder / "key.pem", self.folder / "cert.pem"
        flags = ("-x509", "-nodes", "-subj", "/CN=127.0.0.1")
        names = ("-addext", "subjectAltName=IP:127.0.0.1")
        run("openssl", "req", *flags, *names, "-keyout", key, "-out", certificate)
        return {"private_key_file": key, "certificate_file": certificate}

    @cached_property
    def _distilbert(self) -> Path:
        return Path(download(_DISTILBERT))

    @cached_property
    def _resnet(self) -> tuple[str, ...]:
        import torch
        import torchvision

        torch.save(torchvision.models.resnet18().state_dict(), self.folder / "resnet.pth")
        (self.folder / "resnet.py").write_text(_RESNET)
        return ("--model-file", "resnet.py", "--serialized-file", "resnet.pth")
