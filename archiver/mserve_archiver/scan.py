"""Decides which heavy libraries can be imported once, ahead of a handler's workers."""

import sys
from pathlib import Path
from typing import NamedTuple

from mserve_archiver.errors import ArchiveError
from mserve_archiver.imports import Import, Setup, Source, follow_imports
from mserve_archiver.manifest import read_manifest
from mserve_handlers.builtin import BUILTINS
from mserve_handlers.handler_spec import HandlerSpec, modules_in

# Each library, and those of the others that importing it brings in.
_LIBRARIES = {
    "numpy": {"numpy"},
    "torch": {"numpy", "torch"},
    "torchvision": {"numpy", "torch", "torchvision"},
    "transformers": {"numpy", "transformers"},
}
_IMPORTED_BY_LIBRARIES = sys.stdlib_module_names | {
    *_LIBRARIES,
    *("PIL", "accelerate", "certifi", "filelock", "fsspec", "functorch", "httpx", "idna"),
    *("huggingface_hub", "jinja2", "markupsafe", "mpmath", "networkx", "packaging", "regex"),
    *("requests", "safetensors", "scipy", "sklearn", "sympy", "tokenizers", "torchgen", "tqdm"),
    *("triton", "typing_extensions", "urllib3", "yaml"),
}
# Parsing takes about a second for each megabyte, in the frontend.
_MAX_SOURCE_BYTES = 1 << 20


class Libraries(NamedTuple):
    certain: tuple[str, ...] = ()
    # With those imported inside functions, which may never run. A worker's load will tell.
    possible: tuple[str, ...] = ()


def libraries_to_preload(folder: Path, handler: str) -> Libraries:
    """Empty if the handler uses none, or needs a fresh interpreter. Never raises."""
    try:
        return _preloadable(folder, HandlerSpec.parse(handler))
    except (ArchiveError, OSError, RecursionError):
        return Libraries()


def _preloadable(folder: Path, handler: HandlerSpec) -> Libraries:
    handler_file = handler.locate(folder)
    # The loader keeps a handler from hiding the standard module whose name it has.
    own_modules = modules_in(folder) - ({handler.module} & sys.stdlib_module_names)
    if own_modules & _IMPORTED_BY_LIBRARIES:
        return Libraries()

    if handler_file:
        files, needed = [handler_file], set[str]()
    elif handler.is_builtin:
        files, needed = [], set(BUILTINS[handler.target].libraries)
    else:
        files, needed = [], _libraries_behind(handler.module)
    manifest = read_manifest(folder)
    if manifest and manifest.model_file and (folder / manifest.model_file).is_file():
        files.append(folder / manifest.model_file)

    imported_before_setup = _with_dependencies(needed)
    certain = set(needed)
    has_setup = False
    source_bytes = 0
    for finding in follow_imports(folder, files):
        match finding:
            case Source(file):
                source_bytes += file.stat().st_size
                if source_bytes > _MAX_SOURCE_BYTES:
                    return Libraries()
            case Setup():
                has_setup = True
            case Import(module, names, lazy=lazy):
                found = _libraries_behind(module, *names)
                needed |= found
                if not lazy:
                    certain |= found
                if not has_setup and not lazy:
                    imported_before_setup |= _with_dependencies(found)
    if has_setup and needed - imported_before_setup:
        return Libraries()
    return Libraries(tuple(sorted(certain)), tuple(sorted(needed)))


def _with_dependencies(libraries: set[str]) -> set[str]:
    return {name for library in libraries for name in _LIBRARIES[library]}


def _libraries_behind(module: str, *names: str) -> set[str]:
    parts = [*module.split("."), *names]
    if parts[:2] != ["ts", "torch_handler"]:
        return {parts[0]} & _LIBRARIES.keys()
    if "vision_handler" in parts:
        parts.append("image_classifier")
    return {"torch"}.union(*(BUILTINS[part].libraries for part in parts if part in BUILTINS))
