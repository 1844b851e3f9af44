"""Relates the names that code imports to the names that pip installs."""

import functools
import sys
from importlib.machinery import PathFinder
from pathlib import Path

_EXTRAS = {"PIL": "vision", "torchvision": "vision", "onnxruntime": "onnx"}
_PIP_NAMES = {
    "attr": "attrs",
    "bs4": "beautifulsoup4",
    "Crypto": "pycryptodome",
    "cv2": "opencv-python-headless",
    "dateutil": "python-dateutil",
    "docx": "python-docx",
    "dotenv": "python-dotenv",
    "faiss": "faiss-cpu",
    "fitz": "pymupdf",
    "hydra": "hydra-core",
    "jwt": "pyjwt",
    "lru": "lru-dict",
    "magic": "python-magic",
    "mmseg": "mmsegmentation",
    "open_clip": "open-clip-torch",
    "PIL": "pillow",
    "pkg_resources": "'setuptools<81'",
    "skimage": "scikit-image",
    "sklearn": "scikit-learn",
    "whisper": "openai-whisper",
    "yaml": "pyyaml",
    "zmq": "pyzmq",
}


def pip_name(module: str) -> str:
    top = module.partition(".")[0]
    return _PIP_NAMES.get(top, top)


def install_command(module: str) -> str:
    extra = _EXTRAS.get(module.partition(".")[0])
    return f"pip install 'mserve[{extra}]'" if extra else f"pip install {pip_name(module)}"


@functools.cache
def describe_installed(module: str) -> str:
    """Such as "pillow 11.0.0" for PIL.Image, or where it lies if no version is on record."""
    from importlib import metadata

    top = module.partition(".")[0]
    if top in sys.stdlib_module_names:
        return f"{top} of Python {sys.version.split()[0]}"
    spec = PathFinder.find_spec(top)
    file = Path(spec.origin) if spec and spec.origin else None
    for name in metadata.packages_distributions().get(top, []):
        distribution = metadata.distribution(name)
        # A stray copy earlier on the path is not the version that pip has on record.
        if file is None or file.is_relative_to(str(distribution.locate_file(""))):
            return f"{name} {distribution.version}"
    return f"{top} (in {file.parent})" if file else top
