"""Lists what a handler imports, through the archive's own files, without running any of them."""

import ast
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from mserve_handlers.handler_spec import module_file

_CATCHES_IMPORT_ERROR = {"ImportError", "ModuleNotFoundError", "Exception", "BaseException"}
_IMPORT_CALLS = {"import_module", "__import__"}
_MUTATORS = {"update", "setdefault", "pop", "clear", "append", "insert", "extend", "remove"}
_SETUP_CALLS = {"putenv", "unsetenv", "addsitedir", "load_dotenv"}


@dataclass(frozen=True)
class Import:
    module: str
    # The names after `from module import`, any of which may be a submodule.
    names: tuple[str, ...]
    # Each statement that leads here, as "file:line: source", ending with this one.
    chain: tuple[str, ...]
    # Inside a function, or in a file that is only imported from inside one.
    lazy: bool
    # The code is ready for it to fail.
    optional: bool

    @property
    def top(self) -> str:
        return self.module.partition(".")[0]


@dataclass(frozen=True)
class Setup:
    """A statement that sets an environment variable or changes sys.path."""

    changes_path: bool


@dataclass(frozen=True)
class Source:
    """A file that is about to be read."""

    file: Path


Finding = Import | Setup | Source


@dataclass(frozen=True)
class _Scope:
    file: Path
    chain: tuple[str, ...] = ()
    lazy: bool = False
    optional: bool = False


def follow_imports(folder: Path, files: Iterable[Path]) -> Iterator[Finding]:
    """Findings in the order of the source, with each own module read where it is imported."""
    reader = _Reader(folder)
    for file in files:
        yield from reader.read(_Scope(file))


class _Reader:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._seen: set[tuple[Path, bool]] = set()

    def read(self, scope: _Scope) -> Iterator[Finding]:
        # A file first met as optional is read again if it turns out to be required.
        if scope.file.suffix != ".py" or self._seen & {
            (scope.file, False),
            (scope.file, scope.optional),
        }:
            return
        self._seen.add((scope.file, scope.optional))
        yield Source(scope.file)
        try:
            with warnings.catch_warnings(action="ignore"):
                tree = ast.parse(scope.file.read_bytes())
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            return  # Importing the file reports this better.
        pending: list[tuple[ast.AST, _Scope]] = [(tree, scope)]
        while pending:
            node, scope = pending.pop()
            if imported := self._imported_by(node, scope.file):
                for module, names in imported:
                    yield from self._follow(module, names, node, scope)
            elif setup := _setup_in(node):
                yield setup
            else:
                pending += reversed(list(_children(node, scope)))

    def _imported_by(self, node: ast.AST, file: Path) -> list[tuple[str, tuple[str, ...]]]:
        match node:
            case ast.Import(names=aliases):
                return [(alias.name, ()) for alias in aliases]
            case ast.ImportFrom(module=module, names=aliases, level=level):
                package = file.relative_to(self._folder).parts[:-level] if level else ()
                names = tuple(alias.name for alias in aliases)
                absolute = ".".join(filter(None, [*package, module]))
                return [(absolute, names)] if absolute else [(name, ()) for name in names]
            case ast.Call(func=function, args=[ast.Constant(value=str(module)), *_]) if (
                _last_name(function) in _IMPORT_CALLS and module[:1].isidentifier()
            ):
                return [(module, ())]
        return []

    def _follow(
        self, module: str, names: tuple[str, ...], node: ast.AST, scope: _Scope
    ) -> Iterator[Finding]:
        place = f"{scope.file.relative_to(self._folder)}:{getattr(node, 'lineno', 0)}"
        chain = (*scope.chain, f"{place}: {ast.unparse(node)}")
        yield Import(module, names, chain, scope.lazy, scope.optional)
        parts = module.split(".")
        parents = [".".join(parts[: depth + 1]) for depth in range(len(parts))]
        for name in [*parents, *(f"{module}.{name}" for name in names)]:
            if file := module_file(self._folder, name):
                yield from self.read(replace(scope, file=file, chain=chain))


def _children(node: ast.AST, scope: _Scope) -> Iterator[tuple[ast.AST, _Scope]]:
    """The parts of a node that a worker may run, and the circumstances of each."""
    children: Iterable[ast.AST] = ast.iter_child_nodes(node)
    guarded: list[ast.stmt] = []
    match node:
        case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.Lambda():
            scope = replace(scope, lazy=True)
        case ast.If(test=test) if _never_holds_in_a_worker(test):
            children = node.orelse
        case ast.Try(handlers=handlers) if any(map(_recovers_from_import_error, handlers)):
            # The handlers' own imports run only after a failure, which may never come.
            guarded = [*node.body, *node.orelse, *(s for h in handlers for s in h.body)]
            children = node.finalbody
        case ast.With(items=[ast.withitem(context_expr=ast.Call(func=function, args=caught))]) if (
            _last_name(function) == "suppress" and _covers_import_error(caught)
        ):
            guarded, children = node.body, []
    yield from ((child, replace(scope, optional=True)) for child in guarded)
    yield from ((child, scope) for child in children)


def _never_holds_in_a_worker(test: ast.expr) -> bool:
    match test:
        case ast.Compare(ast.Name("__name__"), [ast.Eq()], [ast.Constant("__main__")]):
            return True
    return _last_name(test) == "TYPE_CHECKING"


def _recovers_from_import_error(handler: ast.ExceptHandler) -> bool:
    if isinstance(handler.body[-1], ast.Raise):
        return False
    caught = handler.type
    if caught is None:
        return True
    return _covers_import_error(caught.elts if isinstance(caught, ast.Tuple) else [caught])


def _covers_import_error(types: list[ast.expr]) -> bool:
    return any(_last_name(caught) in _CATCHES_IMPORT_ERROR for caught in types)


def _setup_in(node: ast.AST) -> Setup | None:
    match node:
        case ast.Call(func=function) if _last_name(function) in _SETUP_CALLS:
            return Setup(changes_path=_last_name(function) == "addsitedir")
        case ast.Call(func=ast.Attribute(value=changed, attr=method)) if method in _MUTATORS:
            pass
        case ast.Subscript(value=changed, ctx=ast.Store() | ast.Del()):
            pass
        case ast.Attribute(ctx=ast.Store()):
            changed = node
        case _:
            return None
    match changed:
        case ast.Name("path") | ast.Attribute(
            ast.Name("sys" | "_sys") | ast.Attribute(attr="sys"), "path"
        ):
            return Setup(changes_path=True)
    return Setup(changes_path=False) if _last_name(changed) == "environ" else None


def _last_name(node: ast.expr) -> str | None:
    """`name` for both `name` and `some.name`, so that the style of import does not matter."""
    match node:
        case ast.Name(id=name) | ast.Attribute(attr=name):
            return name
    return None
