"""Checks a request's parameters, and a model's settings, against their types."""

import difflib
import functools
import reprlib
from collections.abc import Collection, Mapping
from typing import Any

import msgspec
from msgspec import inspect

from mserve_handlers.errors import PredictionException

# The Inference API nests the parameters of generation under any of these names.
_GROUPS = ("generate_parameters", "generation_parameters", "generate_kwargs")

_info = functools.cache(inspect.type_info)


@functools.cache
def types_of(struct: type[msgspec.Struct]) -> dict[str, Any]:
    return {field.name: field.type for field in msgspec.structs.fields(struct)}


def ungrouped(given: Mapping[str, Any]) -> dict[str, Any]:
    flat = dict(given)
    for group in _GROUPS:
        if not isinstance(nested := flat.pop(group, None) or {}, dict):
            raise PredictionException(f'"{group}" must be an object.', 400)
        flat = nested | flat
    return flat


def checked(given: Mapping[str, Any], types: Mapping[str, Any]) -> dict[str, Any]:
    """The parameters as their types have them. A null counts only where the type has a null."""
    values = {}
    for name, value in given.items():
        if name in types:
            try:
                values[name] = converted(name, value, types[name])
            except ValueError as error:
                if value is not None:
                    raise PredictionException(f"The parameter {error}", 400) from error
        elif value is not None:
            message = f"The parameter {name!r:.60} is not supported. {advice(name, types)}"
            raise PredictionException(message, 400)
    return values


def converted(name: str, value: object, kind: Any) -> Any:
    """Case and spaces count only in free text. ValueError says what the value should have been."""
    info = _info(kind)
    options = info.types if isinstance(info, inspect.UnionType) else (info,)
    is_text = any(isinstance(each, inspect.StrType) for each in options)
    cleaned = value.strip().lower() if isinstance(value, str) and not is_text else value
    try:
        return msgspec.convert(cleaned, kind, strict=False)
    except (msgspec.ValidationError, UnicodeError) as error:
        start = f"{name} is {reprlib.repr(value):.100}"
        if isinstance(value, list | dict):  # msgspec says which part of it is wrong.
            raise ValueError(f"{start}. {error!s:.200}.".replace("`$", f"`{name}")) from error
        raise ValueError(f"{start}, but must be {', or '.join(map(_words, options))}.") from error


def advice(unknown: str, known: Collection[str]) -> str:
    if close := difflib.get_close_matches(unknown[:60].lower(), known, n=1, cutoff=0.75):
        return f"Did you mean {close[0]}?"
    return f"Use only {', '.join(sorted(known))}." if known else "This task takes none."


def _words(kind: inspect.Type) -> str:
    match kind:
        case inspect.LiteralType(values=(*others, last)):
            return f"{', '.join(map(str, others))} or {last}" if others else str(last)
        case inspect.IntType() | inspect.FloatType():
            bounds = {"from": kind.ge, "above": kind.gt, "to": kind.le}
            limits = "".join(f" {word} {n}" for word, n in bounds.items() if n is not None)
            return ("a whole number" if isinstance(kind, inspect.IntType) else "a number") + limits
        case inspect.StrType(pattern=str(), max_length=most):
            return f"a text of up to {most} characters with one bare {{}} where the label goes"
        case inspect.StrType(min_length=least, max_length=most):
            return f"a text of {least} to {most} characters" if most else "a text"
        case inspect.BoolType():
            return "true or false"
        case inspect.NoneType():
            return "null"
    return "an object" if isinstance(kind, inspect.StructType) else "a list"
