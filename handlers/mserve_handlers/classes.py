"""Finding classes in users' modules."""

import importlib
import inspect
from types import ModuleType


def list_classes_from_module(module: ModuleType, parent_class: type | None = None) -> list[type]:
    """The classes that the module itself defines, in order of name."""
    return [
        found
        for _, found in inspect.getmembers(module, inspect.isclass)
        if found.__module__ == module.__name__ and issubclass(found, parent_class or object)
    ]


def import_class(class_name: str, module_prefix: str | None = None) -> type:
    """The class at a dotted path, which starts inside `module_prefix` if that is given."""
    path = f"{module_prefix}.{class_name}" if module_prefix else class_name
    module_name, _, name = (path or "").rpartition(".")
    if not class_name or not module_name:
        raise ImportError(f"{class_name!r} does not name a class. Write it as 'module.Class'.")
    found: type | None = getattr(importlib.import_module(module_name), name, None)
    if found is None:
        raise ImportError(f"The module {module_name} has no class {name!r}.")
    return found
