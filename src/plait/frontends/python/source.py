"""Finds the syntax tree of a function, and checks that it is what the function runs."""

import __future__

import ast
import dis
from collections.abc import Hashable, Iterator
from functools import lru_cache
from types import CodeType, FunctionType

from plait.errors import CompileError
from plait.frontends.python.definitions import Definition, Function
from plait.frontends.python.texts import texts_of
from plait.frontends.quiet import no_warnings

FUTURE_FLAGS = __future__.annotations.compiler_flag
_UNTOLD = {"CACHE", "EXTENDED_ARG", "NOP", "PUSH_NULL", "RESUME", "NOT_TAKEN", "TO_BOOL"}
_JUMPS = {*dis.hasjrel, *dis.hasjabs}
_definitions: dict[tuple[str, CodeType], Definition] = {}


def definition_of(function: FunctionType) -> Definition:
    code = function.__code__
    if (key := (code.co_filename, code)) not in _definitions:
        _definitions[key] = _find(function)
    return _definitions[key]


def define(function: FunctionType, definition: Definition) -> None:
    """Registers the definition of an outlined function, which no file holds."""
    _definitions[function.__code__.co_filename, function.__code__] = definition


def _find(function: FunctionType) -> Definition:
    code, name = function.__code__, function.__qualname__
    texts = []
    for lines in texts_of(function):
        if lines and lines not in texts:
            texts.append(lines)
            if node := _matching(code, "".join(lines)):
                return Definition(node, code.co_filename, lines)
    if not texts or code.co_filename == "<string>":
        raise CompileError(
            f"the source of `{name}` cannot be found, since it comes from {code.co_filename}. "
            "Define it in a file or in a notebook."
        )
    raise CompileError(
        f"`{name}` is not what {code.co_filename} says at line {code.co_firstlineno}. "
        "If the file has changed since it was imported, import it again."
    )


def _matching(code: CodeType, text: str) -> Function | None:
    try:
        tree, module = _parsed(text, code.co_flags & FUTURE_FLAGS)
    except (SyntaxError, ValueError):
        return None
    named = (x for x in _functions(tree) if getattr(x, "name", "<lambda>") == code.co_name)
    # An edit elsewhere in the file may have moved it.
    for line in sorted(set(map(_first_line, named)), key=lambda n: abs(n - code.co_firstlineno)):
        if node := _matching_at(_moved(code, line - code.co_firstlineno), tree, module):
            return node
    return None


def _moved(code: CodeType, lines: int) -> CodeType:
    constants = tuple(_moved(x, lines) if isinstance(x, CodeType) else x for x in code.co_consts)
    return code.replace(co_firstlineno=code.co_firstlineno + lines, co_consts=constants)


def _first_line(node: Function) -> int:
    return min([node.lineno, *(part.lineno for part in getattr(node, "decorator_list", ()))])


def _matching_at(code: CodeType, tree: ast.Module, module: CodeType) -> Function | None:
    nodes = [node for node in _functions(tree) if _is_at(node, code)]
    if not nodes:
        return None
    node = min(nodes, key=lambda node: len(ast.dump(node))) if len(nodes) > 1 else nodes[0]
    # Test runners rewrite these statements, and `python -O` drops them.
    asserts = (inner for inner in ast.walk(node) if isinstance(inner, ast.Assert))
    skipped = {n for inner in asserts for n in range(inner.lineno, (inner.end_lineno or 0) + 1)}
    place, expected = (code.co_name, code.co_firstlineno), _meaning(code, skipped)
    others = (c for c in _codes(module) if (c.co_name, c.co_firstlineno) == place)
    return node if any(_meaning(other, skipped) == expected for other in others) else None


@lru_cache(maxsize=16)
def _parsed(text: str, flags: int) -> tuple[ast.Module, CodeType]:
    with no_warnings():
        tree = ast.parse(text)
        flags |= ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
        return tree, compile(tree, "", "exec", flags, dont_inherit=True)


@lru_cache(maxsize=16)
def _functions(tree: ast.Module) -> list[Function]:
    return [node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef | ast.Lambda)]


def _is_at(node: Function, code: CodeType) -> bool:
    if isinstance(node, ast.FunctionDef):
        return (node.name, _first_line(node)) == (code.co_name, code.co_firstlineno)
    if (code.co_name, code.co_firstlineno) != ("<lambda>", node.lineno):
        return False
    body = node.body
    start, end = (body.lineno, body.col_offset), (body.end_lineno or 0, body.end_col_offset or 0)
    places = (x.positions for x in dis.get_instructions(code) if x.opname.startswith("LOAD"))
    return all(start <= (p.lineno, p.col_offset) < end for p in places if p and p.col_offset)


def _codes(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _codes(constant)


def _meaning(code: CodeType, skipped: set[int]) -> frozenset[Hashable]:
    """A fingerprint of bytecode, by operation and source position. Imports do not change it."""
    found: set[Hashable] = {code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]}
    steps = [step for step in dis.get_instructions(code) if step.opname not in _UNTOLD]
    for step, following in zip(steps, [*steps[1:], steps[-1]], strict=True):
        where, name, argument = step.positions, step.opname, step.argval
        name = "LOAD_FAST" if name.startswith("LOAD_FAST") else name  # with or without a check
        is_implicit = step.opcode in _JUMPS or name.startswith("RETURN") or argument is None
        if not where or where.lineno in skipped or (skipped and is_implicit):
            continue
        if isinstance(argument, CodeType):
            found.add(_meaning(argument, skipped))
        elif name in ("LOAD_METHOD", "LOAD_ATTR"):
            found.add((where.end_lineno, where.end_col_offset, argument))
        elif name == "KW_NAMES" or (name == "LOAD_CONST" and following.opname == "CALL_KW"):
            found.add(
                (following.positions and following.positions[1::2], code.co_consts[step.arg or 0])
            )
        elif name.startswith(("CALL", "PRECALL")):
            found.add((where.end_lineno, where.end_col_offset, repr(argument)))
        elif where.lineno is not None:
            shown = sorted(map(repr, argument)) if isinstance(argument, frozenset) else argument
            found.add((where, name, "" if step.opcode in _JUMPS else repr(shown)))
    return frozenset(found)
