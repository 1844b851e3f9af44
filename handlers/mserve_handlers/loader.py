"""Imports a handler and starts it. Workers and the archive check both come through here."""

import importlib
import importlib.util
import inspect
import os
import re
import sys
from collections.abc import Callable
from dataclasses import dataclass
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any

from mserve_handlers.builtin import BUILTINS
from mserve_handlers.context import Context
from mserve_handlers.entry_point import EntryPoint, choose_entry_point
from mserve_handlers.errors import CALLED_WITHOUT_DATA, HandlerError
from mserve_handlers.handler_spec import HandlerSpec, files_in, modules_in, nearest

ALIASES = Path(__file__).parent / "aliases"

_RUNNING = {"__main__", "mserve", "mserve_archiver", "mserve_handlers"}


@dataclass(frozen=True)
class LoadedHandler:
    # May be a coroutine function.
    handle: Callable[[list[Any], Context], Any]
    # Whether the handler wants bodies as they were sent, whatever their content type.
    raw_bodies: bool


def enter_model_dir(model_dir: Path) -> None:
    """Makes this process see the model's files first, then `ts`, then installed packages."""
    model_dir = model_dir.resolve()
    os.chdir(model_dir)
    sys.path[:0] = [str(model_dir), str(ALIASES)]
    # What this process happened to import must not hide the model's own modules.
    taken = modules_in(model_dir) - sys.stdlib_module_names - _RUNNING
    for name in [name for name in sys.modules if name.partition(".")[0] in taken]:
        del sys.modules[name]
    importlib.invalidate_caches()


def find_entry_point(spec: str, model_dir: Path) -> EntryPoint:
    """Imports the handler and returns its function or class, which is checked but not called.

    Whatever the handler's own code raises is passed on untouched.
    """
    handler = HandlerSpec.parse(spec)
    model_dir = model_dir.resolve()
    if file := handler.locate(model_dir):
        return choose_entry_point(_import_file(file, model_dir), handler)
    handler.refuse_if_unsupported()
    if handler.is_builtin:
        builtin = HandlerSpec.parse(BUILTINS[handler.target].entry_point)
        return choose_entry_point(importlib.import_module(builtin.module), builtin)
    if handler.names_a_file or not _is_installed(handler.module):
        raise HandlerError(_not_in_archive(handler, model_dir))
    module = importlib.import_module(handler.module)
    try:
        return choose_entry_point(module, handler)
    except HandlerError as error:
        raise HandlerError(
            f"{_not_in_archive(handler, model_dir)} An installed module has that name, "
            f"but is no handler: {error}"
        ) from None


def load_handler(spec: str, context: Context) -> LoadedHandler:
    """Imports and initializes the handler. Call it outside any running event loop."""
    entry_point = find_entry_point(spec, Path(context.system_properties["model_dir"]))
    if not context.system_properties["limit_max_image_pixels"] and _is_installed("PIL"):
        from PIL import Image

        Image.MAX_IMAGE_PIXELS = None
    if not inspect.isclass(entry_point):
        try:
            _finish(entry_point(None, context))
        except (TypeError, AttributeError) as error:
            if "NoneType" in str(error):
                error.add_note(CALLED_WITHOUT_DATA)
            raise
        return LoadedHandler(entry_point, raw_bodies=False)
    handler: Any = entry_point()
    if hasattr(handler, "initialize"):
        _finish(handler.initialize(context))
    if not callable(getattr(handler, "handle", None)):
        raise HandlerError(f"{entry_point.__name__} needs a method handle(self, data, context).")
    return LoadedHandler(handler.handle, bool(getattr(handler, "raw_bodies", False)))


def _finish(result: object) -> None:
    if inspect.iscoroutine(result):
        import asyncio

        asyncio.run(result)


def _import_file(file: Path, model_dir: Path) -> ModuleType:
    names = list(file.relative_to(model_dir).parent.parts)
    if file.name != "__init__.py":
        names.append(inspect.getmodulename(file) or file.stem)
    if len(names) > 1 and (
        names[0] in sys.stdlib_module_names or not all(map(str.isidentifier, names))
    ):
        # A folder such as `code/` cannot be a package, so it goes on the path instead.
        sys.path.insert(1, str(file.parent))
        names = names[-1:]
    name = ".".join(names)
    if file.suffix == ".py" and _name_is_taken(name, file):
        return _import_under_private_name(name, file)
    return importlib.import_module(name)


def _name_is_taken(name: str, file: Path) -> bool:
    """Whether importing the file by its name would give another module, or hide one in use."""
    if name in sys.modules:
        return getattr(sys.modules[name], "__file__", None) != str(file)
    if name in sys.stdlib_module_names or "." in file.stem:
        return True
    imports_itself = rf"^\s*(import|from)\s+{re.escape(name)}\b".encode()
    return bool(
        _Installed(name, file).find_spec(name)
        and re.search(imports_itself, file.read_bytes(), re.M)
    )


@dataclass(frozen=True)
class _Installed:
    """An import finder that looks past the handler's file to the module of the same name."""

    name: str
    file: Path

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name != self.name:
            return None
        folder = self.file.parent.parent if self.file.stem == "__init__" else self.file.parent
        return PathFinder.find_spec(name, [entry for entry in sys.path if entry != str(folder)])


def _import_under_private_name(name: str, file: Path) -> ModuleType:
    private_name = f"_handler_{name.replace('.', '_')}"
    if private_name not in sys.modules:
        sys.meta_path.insert(sys.meta_path.index(PathFinder), _Installed(name, file))
        spec = importlib.util.spec_from_file_location(private_name, file)
        assert spec and spec.loader
        sys.modules[private_name] = module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
    return sys.modules[private_name]


def _is_installed(module: str) -> bool:
    top = module.partition(".")[0]
    if not top or top in sys.stdlib_module_names:
        return False
    return top in sys.modules or importlib.util.find_spec(top) is not None


def _not_in_archive(handler: HandlerSpec, model_dir: Path) -> str:
    sources = [file for file in files_in(model_dir) if file.endswith(".py")]
    similar = nearest(f"{handler.module}.py", sources) or nearest(handler.module, BUILTINS)
    if similar:
        hint = f"Did you mean {' or '.join(similar)}?"
    elif sources:
        hint = f"Its Python files include {', '.join(sources[:10])}."
    else:
        hint = f"Package it with --handler, or use a built-in one: {', '.join(BUILTINS)}."
    return f"The handler {handler.target!r} is not in the archive. {hint}"
