"""What an archive of the example holds besides its weights."""

from pathlib import Path
from typing import Any

from transformers import AutoTokenizer, PreTrainedTokenizerBase

from mserve_handlers.errors import HandlerError
from mserve_handlers.huggingface.example.setup import Setup
from mserve_handlers.labels import LABELS_FILE, load_label_mapping


def load_tokenizer(folder: Path, setup: Setup, trust_remote_code: bool) -> PreTrainedTokenizerBase:
    """The archive's own if it has one, or else the hub's, as most of these archives need."""
    is_packaged = any(folder.glob("vocab.*")) or (folder / "tokenizer.json").is_file()
    options: dict[str, Any] = {"trust_remote_code": trust_remote_code}
    if setup.do_lower_case is not None and setup.mode != "text_generation":
        options["do_lower_case"] = setup.do_lower_case
    try:
        return AutoTokenizer.from_pretrained(folder if is_packaged else setup.model_name, **options)
    except Exception as error:  # The hub's client and each file's reader have their own types.
        source = "the archive" if is_packaged else f"the hub, by model_name {setup.model_name!r}"
        raise HandlerError(
            f"The tokenizer cannot be loaded from {source}. {type(error).__name__}: {error}\n"
            "Save it with `tokenizer.save_pretrained(FOLDER)`, and package those files."
        ) from error


def load_labels(folder: Path, count: int, own: list[str]) -> list[str]:
    """The names in index_to_name.json or, without that file, the model's `own`."""
    mapping = load_label_mapping(folder / LABELS_FILE)
    if mapping is None:
        return own or [str(index) for index in range(count)]
    if "label_list" in mapping:
        names = (name.strip(" '\"") for name in mapping["label_list"].strip("[] ").split(","))
        mapping = {str(index): name for index, name in enumerate(names)}
    if missing := [index for index in range(count) if str(index) not in mapping]:
        raise HandlerError(
            f"The model has {count} classes, but {LABELS_FILE} does not name class {missing[0]}. "
            "Name them all, counting from 0."
        )
    return [mapping[str(index)] for index in range(count)]
