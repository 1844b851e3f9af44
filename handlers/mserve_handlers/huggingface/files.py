"""A model's folder and its JSON files. The frontend uses this, so it imports no transformers."""

import json
from pathlib import Path
from typing import Any

from mserve_handlers.errors import HandlerError

REPACKAGE = "Package the model again with `mserve-archive --hf-model NAME_OR_FOLDER`."
# What sentence-transformers saves beside transformers' own files.
STAGES_FILE = "modules.json"
SENTENCE_MODEL_FILE = "config_sentence_transformers.json"


def read_json(file: Path, kind: type = dict) -> Any:
    """A `dict` or a `list`. An absent file is an empty one."""
    advice = f"Save it as a JSON {'object' if kind is dict else 'list'}."
    try:
        # Given bytes, json reads UTF-8 and UTF-16, with or without a byte-order mark.
        document = json.loads(file.read_bytes())
    except FileNotFoundError:
        return kind()
    except (OSError, ValueError, RecursionError) as error:
        raise HandlerError(
            f"The model's {file.name} cannot be loaded: {error}. {advice}"
        ) from error
    if not isinstance(document, kind):
        raise HandlerError(f"The model's {file.name} cannot be loaded. {advice}")
    return document


def weights_folder(root: Path) -> Path:
    """Where transformers' files are. sentence-transformers may keep them in 0_Transformer."""
    folder = root
    match read_json(root / STAGES_FILE, list):
        case [{"type": str(kind), "path": str(path)}, *_] if kind.endswith(".Transformer"):
            folder = root / path
    if not (folder / "config.json").is_file():
        raise HandlerError(f"There is no config.json in {folder}. {REPACKAGE}")
    return folder
