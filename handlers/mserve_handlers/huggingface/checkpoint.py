"""Loads a model's files, offline, and refuses those that would give made-up answers."""

import copy
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
import transformers
from transformers import AutoConfig, AutoTokenizer, PreTrainedModel, PreTrainedTokenizerBase

from mserve_handlers.context import Context
from mserve_handlers.errors import HandlerError
from mserve_handlers.huggingface.files import REPACKAGE, weights_folder
from mserve_handlers.pt2 import compile_options

_NEEDS_TRUST = (
    "The model needs Python code of its own, which mserve does not run unasked. Read that code, "
    "then set `handler: {trust_remote_code: true}` in model-config.yaml."
)


class Checkpoint:
    def __init__(
        self,
        root: Path,
        device: torch.device,
        trust_remote_code: bool,
        compile_options: Mapping[str, Any] | None = None,
    ) -> None:
        self.root = root
        self.folder = weights_folder(root)
        self.device = device
        self.compile_options = compile_options
        self._options = {"local_files_only": True, "trust_remote_code": trust_remote_code}
        with loading("config.json"):
            self.config = AutoConfig.from_pretrained(self.folder, **self._options)
        self.architectures: list[str] = self.config.architectures or []

        # transformers would quietly use its own class for this model type instead.
        custom = [name for name in self.architectures if not hasattr(transformers, name)]
        if custom and getattr(self.config, "auto_map", None) and not trust_remote_code:
            raise HandlerError(_NEEDS_TRUST)

    def load_tokenizer(self) -> PreTrainedTokenizerBase:
        with loading("tokenizer"):
            tokenizer = AutoTokenizer.from_pretrained(
                self.folder, config=self.config, **self._options
            )
        # Without its files, transformers builds a tokenizer to which every word is unknown.
        files = list(tokenizer.vocab_files_names.values())
        if files and not any((self.folder / name).exists() for name in {*files, "tokenizer.json"}):
            raise HandlerError(
                f"The model has no tokenizer: none of {', '.join(files)} is in its folder. "
                f"Add it with `tokenizer.save_pretrained(FOLDER)`. {REPACKAGE}"
            )
        return tokenizer

    def load_model(
        self, auto_class: Any, dtype: str = "float32", unused: tuple[str, ...] = ()
    ) -> PreTrainedModel:
        """A plain model that shares nothing with those of earlier calls but the mapped file.

        Weights whose names start with one of `unused` may be missing.
        """
        transformers.logging.disable_progress_bar()  # type: ignore[no-untyped-call]
        model: PreTrainedModel
        with loading("weights"):
            model, report = auto_class.from_pretrained(
                self.folder,
                config=copy.deepcopy(self.config),
                dtype=getattr(torch, dtype),
                output_loading_info=True,
                ignore_mismatched_sizes=True,  # so that they come back by name, for the error below
                **self._options,
            )
        if missing := sorted(key for key in report["missing_keys"] if not key.startswith(unused)):
            raise HandlerError(
                f"The checkpoint lacks {_some(missing)}, so {type(model).__name__} would answer "
                "from random weights. Serve a checkpoint that was fine-tuned for this task."
            )
        if misshapen := sorted(name for name, *_ in report["mismatched_keys"]):
            raise HandlerError(
                f"The shapes of {_some(misshapen)} are not those that config.json describes. "
                "Use the config.json that was saved with these weights."
            )
        return model.to(self.device).eval().requires_grad_(False)  # type: ignore


def open_checkpoint(context: Context, trust_remote_code: bool) -> Checkpoint:
    root = Path(context.system_properties["model_dir"])
    options = compile_options(context.model_yaml_config)
    return Checkpoint(root, device_of(context), trust_remote_code, options)


def device_of(context: Context) -> torch.device:
    # Not claim_device, whose TF32 would put answers further than 1e-4 from the plain model's.
    gpu_id = context.system_properties["gpu_id"]
    return torch.device("cpu") if gpu_id is None else torch.device("cuda", gpu_id)


@contextmanager
def loading(part: str) -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        raise HandlerError(
            f"The model's {part} cannot be loaded for want of a library. "
            f"{' '.join(str(error).split())}\n"
            "Install it where the server runs, then start the server again."
        ) from error
    except Exception as error:  # Each file format's reader has error types of its own.
        if "trust_remote_code=True" in str(error):
            raise HandlerError(_NEEDS_TRUST) from error
        raise HandlerError(
            f"The model's {part} cannot be loaded. {type(error).__name__}: {error}\n"
            f"If a file is missing or damaged: {REPACKAGE}"
        ) from error


def _some(names: list[str]) -> str:
    return ", ".join(names[:4]) + (f" and {len(names) - 4} more" if len(names) > 4 else "")
