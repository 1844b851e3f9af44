"""Chooses the function or class that a handler's module offers, and checks its signature."""

import inspect
import logging
from collections.abc import Callable
from types import ModuleType
from typing import Any

from mserve_handlers.errors import HandlerError
from mserve_handlers.handler_spec import HandlerSpec

logger = logging.getLogger(__name__)

EntryPoint = Callable[..., Any]


def choose_entry_point(module: ModuleType, spec: HandlerSpec) -> EntryPoint:
    name = spec.attribute or "handle"
    if hasattr(module, name):
        entry_point: EntryPoint = getattr(module, name)
        if not callable(entry_point):
            raise HandlerError(
                f"{name!r} in {spec.target} is a {type(entry_point).__name__}, but an entry point "
                "must be a function or a class. Rename it, or name the entry point after a colon."
            )
    else:
        entry_point = _evident_class(module, spec)
    _check_shape(entry_point, spec)
    return entry_point


def _evident_class(module: ModuleType, spec: HandlerSpec) -> type:
    defined = {
        name: value
        for name, value in vars(module).items()
        if (inspect.isclass(value) or inspect.isfunction(value))
        and value.__module__ == module.__name__
    }
    # A file that defines nothing is there to hand on a class from elsewhere.
    classes = [value for value in (defined or vars(module)).values() if inspect.isclass(value)]
    # A class without `handle` may still assign it in `initialize`.
    handlers = {cls for cls in classes if hasattr(cls, "handle")} or {
        cls for cls in classes if hasattr(cls, "initialize")
    }
    bases = {base for cls in handlers for base in cls.__mro__[1:]}
    leaves = handlers - bases
    # Such as a logging.Handler, which has a `handle` of its own.
    leaves = {cls for cls in leaves if hasattr(cls, "initialize")} or leaves

    if spec.attribute not in (None, "handle"):
        absent = f"{spec.target} has no function or class named {spec.attribute!r}."
        if len(classes) != 1 or not leaves:
            raise HandlerError(f"{absent} It defines: {', '.join(defined) or 'nothing'}.")
        # TorchServe ignores the name in this case, so archives exist that rely on it.
        logger.warning("%s Using its only class, %s.", absent, classes[0].__name__)
    if len(leaves) > 1:
        names = sorted(cls.__name__ for cls in leaves)
        raise HandlerError(
            f"{spec.target} has several handler classes: {', '.join(names)}. "
            f"Name the one to serve, as in --handler {spec.target}:{names[0]}"
        )
    if not leaves:
        raise HandlerError(
            f"{spec.target} has no entry point. Define a function handle(data, context) or a "
            "class with such a method, or name another function after a colon, as in "
            f"--handler {spec.target}:predict. It defines: {', '.join(defined) or 'nothing'}."
        )
    return leaves.pop()


def _check_shape(entry_point: EntryPoint, spec: HandlerSpec) -> None:
    label = f"{getattr(entry_point, '__name__', 'The entry point')} in {spec.target}"
    if not inspect.isclass(entry_point):
        _check_call(entry_point, 2, f"{label} must take two arguments, (data, context)")
        return
    if not hasattr(entry_point, "handle") and not hasattr(entry_point, "initialize"):
        raise HandlerError(f"{label} needs a method handle(self, data, context).")
    _check_call(entry_point, 0, f"{label} is created without arguments, so must need none")
    for name, parameters in (("initialize", ["context"]), ("handle", ["data", "context"])):
        method = inspect.getattr_static(entry_point, name, None)
        if inspect.isfunction(method):
            rule = f"{label} must declare {name}(self, {', '.join(parameters)})"
            _check_call(method, 1 + len(parameters), rule)


def _check_call(function: EntryPoint, argument_count: int, rule: str) -> None:
    try:
        # A decorator may supply arguments, so its own signature is the one that counts.
        signature = inspect.signature(function, follow_wrapped=False)
    except ValueError:
        return  # Compiled code may have no signature.
    try:
        signature.bind(*[None] * argument_count)
    except TypeError:
        raise HandlerError(f"{rule}, but it takes {signature}.") from None
