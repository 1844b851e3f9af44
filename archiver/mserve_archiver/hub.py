"""Fetches the files that serving a Hugging Face model needs, and no others.

`python -m mserve_archiver.hub NAME[@REVISION] FOLDER` links them into a folder. The hub's cache
is not served itself, since another tool may have put a repository's Python files there.
"""

import glob
import re
import sys
from collections.abc import Iterable
from pathlib import Path, PurePosixPath

from mserve_archiver.contents import user_path
from mserve_archiver.errors import ArchiveError

# In order of preference. Only the first format that a folder has is taken.
_WEIGHT_FORMATS = (
    re.compile(r"model(-\d+-of-\d+)?\.safetensors(\.index\.json)?"),
    re.compile(r"pytorch_model(-\d+-of-\d+)?\.bin(\.index\.json)?"),
    re.compile(r".+\.safetensors(\.index\.json)?"),
)
# A model's folder goes first on the worker's path, so Python files are taken only under the
# names of transformers' remote code, which can hide no library and run only when asked.
_COMPANION = re.compile(
    r"(?!.*\.index\.)(?!requirements|trainer_state).+\.(json|txt|model|jinja|tiktoken|spm|codes)"
    r"|(modeling|configuration|tokenization|processing|image_processing)_\w+\.py"
    r"|(LICEN[CS]E|NOTICE)(\.md)?"
)
# The root, and the numbered stages of a sentence-transformers model.
_FOLDER = re.compile(r"\.|\d+_\w+|additional_chat_templates")


def model_files(model: str) -> dict[str, Path]:
    """The files to serve, by relative name, of a local folder or else of a model on the hub."""
    folder = user_path(model)
    if not folder.is_dir():
        folder = download(model)
    return {name: folder / name for name in _choose(_list(folder), model)}


def link(model: str, folder: Path) -> None:
    for name, file in model_files(str(download(model))).items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).symlink_to(file)


def download(model: str) -> Path:
    """Returns a folder in the hub's cache, which is used as it is when the hub is out of reach."""
    from huggingface_hub import HfApi, snapshot_download
    from huggingface_hub.errors import HFValidationError

    name, _, revision = model.strip().removeprefix("hf://").partition("@")
    try:
        listed = HfApi().model_info(name, revision=revision or None, timeout=20).siblings or []
        wanted = _choose([file.rfilename for file in listed], model)
        patterns = [glob.escape(file) for file in wanted]
        return Path(snapshot_download(name, revision=revision or None, allow_patterns=patterns))
    except ArchiveError:
        raise
    except HFValidationError as error:
        raise ArchiveError(
            f"{model!r} is neither a folder nor the name of a model on the Hugging Face hub, "
            "such as distilbert/distilgpt2."
        ) from error
    except Exception as error:
        # The hub's client raises the errors of several libraries, with no common base.
        if cached := _from_cache(name, revision or None):
            return cached
        raise ArchiveError(_explain(model, error)) from error


def _from_cache(name: str, revision: str | None) -> Path | None:
    from huggingface_hub import try_to_load_from_cache

    config = try_to_load_from_cache(name, "config.json", revision=revision)
    if not isinstance(config, str):
        return None
    folder = Path(config).parent
    return folder if _weights(path.name for path in folder.iterdir()) else None


def _explain(model: str, error: Exception) -> str:
    from huggingface_hub import errors

    status = getattr(getattr(error, "response", None), "status_code", None)
    if isinstance(error, errors.GatedRepoError):
        reason = "it is gated. Accept its terms on its page, then set HF_TOKEN."
    elif isinstance(error, errors.RevisionNotFoundError):
        reason = "it has no such revision. Give a branch, a tag or a commit after the @."
    elif status in (401, 403, 404):
        reason = (
            f"the hub has no such model, or does not let you see it (HTTP {status}). "
            "Check the name, and set HF_TOKEN if the model is private."
        )
    else:
        cause = " ".join(f"{type(error).__name__}: {error}".split())
        reason = f"it is not in the local cache, and the download failed with {cause:.400}"
    return f"Cannot fetch {model!r} from the Hugging Face hub: {reason}"


def _list(folder: Path) -> list[str]:
    found = [*folder.glob("*"), *folder.glob("*/*")]
    return [path.relative_to(folder).as_posix() for path in found if path.is_file()]


def _choose(files: Iterable[str], model: str) -> list[str]:
    by_folder: dict[PurePosixPath, list[str]] = {}
    for path in map(PurePosixPath, files):
        if _FOLDER.fullmatch(str(path.parent)):
            by_folder.setdefault(path.parent, []).append(path.name)
    # Older sentence-transformers models keep the transformer in their first stage's folder.
    root = by_folder.get(PurePosixPath("0_Transformer")) or by_folder.get(PurePosixPath(), [])
    if "config.json" not in root or not _weights(root):
        lacking = "safetensors or PyTorch weights" if "config.json" in root else "config.json"
        raise ArchiveError(
            f"{model!r} has no {lacking}, so transformers cannot load it. "
            "Give a model that was saved with save_pretrained()."
        )
    return sorted(
        str(folder / name)
        for folder, names in by_folder.items()
        for name in [*_weights(names), *filter(_COMPANION.fullmatch, names)]
    )


def _weights(names: Iterable[str]) -> list[str]:
    names = list(names)
    for pattern in _WEIGHT_FORMATS:
        found = [name for name in names if pattern.fullmatch(name)]
        if not all(name.endswith(".json") for name in found):
            return found
    return []


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit("Usage: python -m mserve_archiver.hub NAME[@REVISION] FOLDER")
    try:
        link(sys.argv[1], Path(sys.argv[2]))
    except ArchiveError as refusal:
        sys.exit(str(refusal))
