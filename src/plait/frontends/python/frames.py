"""Finds whether a function's callees may read its variables, as `DataFrame.query("@x")` does."""

import ast
import builtins
from collections.abc import Iterator
from types import CodeType, FunctionType, ModuleType

import numpy as np

from plait.frontends.python.definitions import Definition
from plait.frontends.python.libraries import is_installed, is_library

_READERS = (eval, exec, locals, vars, dir, breakpoint)
_OF_FRAMES = {"_getframe", "currentframe", "f_locals", "f_back", "inspect", "pdb", "traceback"}
_PLAIN_METHODS = {
    name
    for kind in (np.ndarray, np.random.Generator, list, dict, set, str, float)
    for name in dir(kind)
} | {"appendleft", "popleft", "write", "read", "readline", "close", "flush"}


def may_read_frames(function: FunctionType, definition: Definition) -> bool:
    """Conservative: true unless every callee is known not to inspect its caller's frame."""
    calls = (node for node in ast.walk(definition.node) if isinstance(node, ast.Call))
    seen: set[object] = set()
    return any(_may_read(function, call.func, seen) for call in calls)


def _may_read(function: FunctionType, node: ast.expr, seen: set[object]) -> bool:
    if (callee := _named(function, node)) is None:
        return not (isinstance(node, ast.Attribute) and node.attr in _PLAIN_METHODS)
    return _reads(callee, seen)


def _named(function: FunctionType, node: ast.expr) -> object:
    """The global, or the member of a module, that an expression names."""
    code = function.__code__
    match node:
        case ast.Name(name) if name not in (
            *code.co_varnames,
            *code.co_cellvars,
            *code.co_freevars,
        ):
            return function.__globals__.get(name, vars(builtins).get(name))
        case ast.Attribute(value, name) if isinstance(owner := _named(function, value), ModuleType):
            return vars(owner).get(name)
    return None


def _reads(callee: object, seen: set[object]) -> bool:
    if any(callee is reader for reader in _READERS):
        return True
    if isinstance(callee, np.ufunc) or is_library(callee):
        names = (getattr(callee, part, None) for part in ("__name__", "__module__"))
        return not _OF_FRAMES.isdisjoint(names)
    if not isinstance(callee, FunctionType) or is_installed(callee.__code__.co_filename):
        return True
    if callee in seen:
        return False
    seen.add(callee)
    used = set(_names(callee.__code__))
    others = (x for name in used if isinstance(x := callee.__globals__.get(name), FunctionType))
    return not _OF_FRAMES.isdisjoint(used) or any(_reads(other, seen) for other in others)


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)
