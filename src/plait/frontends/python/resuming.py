"""Turns a generator function into a closure that gives one item for each call.

A generator's body is normally the loop that consumes it, and two cannot both be that. So where they
take turns, each `yield` becomes a `return`, and the next call runs the code that follows it:

    def evens(n):               def resume():
        k = 0                       if at is None: k = 0
        while k < n:      =>        else: k += 2
            yield k                 while k < n: at = 0; return (k,)
            k += 2
"""

import ast
import copy
from collections.abc import Callable, Sequence
from dataclasses import replace
from inspect import Parameter
from typing import Any
from weakref import WeakKeyDictionary

from plait.errors import CompileError
from plait.frontends.python.context import Context, FunctionCode
from plait.frontends.python.definitions import Definition, in_scope
from plait.frontends.python.expressions import may_stop
from plait.frontends.python.iteration import POSITIONAL, spent
from plait.frontends.python.objects import Closure, Fields, Generating, Lazy, new_box
from plait.frontends.python.prelude import iterables
from plait.frontends.python.stepping import can_step, started
from plait.frontends.traced.values import Abstract

_AT, _IS_OVER, _ROW = "<at>", "<is over>", "<row>"
_OPAQUE = ast.Try | ast.TryStar | ast.With | ast.Match

_makers: WeakKeyDictionary[Definition, Definition | None] = WeakKeyDictionary()


def code_of(x: Abstract) -> FunctionCode | None:
    """The generator function that has made an iterator, if one has."""
    code = getattr(x.head, "args", [None])[0] if isinstance(x, Lazy) else None
    return code if isinstance(code, FunctionCode) else None


def steppable(context: Context, x: Abstract) -> Abstract:
    """An iterator that can be stepped in place of `x`, which is then spent. Or else `x` itself."""
    if not isinstance(x, Lazy) or can_step(x):
        return x
    if (code := code_of(x)) and (maker := _maker(code.definition)):
        ((cells, given),) = spent(context.trace, x)
        named = given.entries
        for name, parameter in code.definition.signature.parameters.items():
            if parameter.kind is Parameter.VAR_KEYWORD:
                named[name] = new_box(context.trace, dict, named[name])
        function = Closure(replace(code, definition=maker), (cells, Fields((), ())))
        return started(context, context.invoke(function, (), named))
    is_simple = isinstance(x.head, Generating) and x.head.has_one_loop
    if is_simple or (x.head in POSITIONAL and x.head is not reversed):
        sources = (steppable(context, source) for source in spent(context.trace, x))
        return Lazy(x.head, (new_box(context.trace, Lazy, False), *sources))
    return x


def stepping_iterator(context: Context, iterable: Abstract) -> Abstract:
    """The iterator of a loop that is left and entered again."""
    iterator = steppable(context, context.call(iter, iterable))
    if not can_step(iterator):
        raise CompileError("this loop cannot take turns with another generator. Make a list.")
    return context.call(iter, iterator)


def _maker(generator: Definition) -> Definition | None:
    """A function that takes the generator's parameters by name, and returns its closure."""
    if generator not in _makers:
        _makers[generator] = _rewritten(generator) if _can_rewrite(generator) else None
    return _makers[generator]


def _can_rewrite(generator: Definition) -> bool:
    nodes = list(in_scope(generator.body))
    results = {x.value for x in nodes if isinstance(x, ast.Expr)}
    return "super" not in generator.mentioned and not any(
        may_stop(x)
        or (isinstance(x, ast.Yield | ast.YieldFrom) and x not in results)
        or (isinstance(x, ast.Return) and x.value)
        or ((isinstance(x, _OPAQUE) or (isinstance(x, ast.For) and x.orelse)) and _yields([x]))
        for x in nodes
    )


def _rewritten(generator: Definition) -> Definition:
    stops = (x for x in in_scope(generator.body) if isinstance(x, ast.Expr) and _yields([x]))
    live = generator.shared.union(generator.live_at_start, *map(generator.live_after.get, stops))  # type: ignore[arg-type]
    kept = [name for name in generator.variables if name in live]
    body = _with_steps(copy.deepcopy(generator.body), kept)
    points = [x for x in in_scope(body) if isinstance(x, ast.Expr) and _yields([x])]
    arms = [_returning(_after(body, point), points) for point in points]
    later = arms.pop()
    for n, arm in reversed(list(enumerate(arms))):
        later = [ast.If(_test(_AT, ast.Eq(), n), arm, later)]
    resume = [
        ast.Nonlocal([_AT, _IS_OVER, *kept]),
        ast.If(_name(_IS_OVER), [ast.Return(None)], []),
        _assign(_IS_OVER, _constant(True)),
        ast.If(
            _test(_AT, ast.Is(), None),
            [_assign(_AT, _constant(0)), *_returning(body, points)],
            later,
        ),
    ]
    maker = [
        *(ast.AnnAssign(ast.Name(name, ast.Store()), _constant(None), None, 1) for name in kept),
        _assign(_AT, _constant(None)),
        _assign(_IS_OVER, _constant(False)),
        _function("<resume>", (), resume),
        ast.Return(_name("<resume>")),
    ]
    node = _function(generator.name, list(generator.signature.parameters), maker)
    return Definition(ast.copy_location(node, generator.node), generator.path, generator.lines)


def _with_steps(block: Sequence[ast.stmt], kept: list[str]) -> list[ast.stmt]:
    """Rewrites each `for` that yields as a `while` over an iterator, which it adds to `kept`."""
    found: list[ast.stmt] = []
    for node in block:
        if isinstance(node, ast.Expr) and isinstance(node.value, ast.YieldFrom):
            passing = ast.copy_location(ast.Expr(ast.Yield(_name(_ROW))), node)
            loop = ast.For(ast.Name(_ROW, ast.Store()), node.value.value, [passing], [])
            node = ast.copy_location(loop, node)
        if isinstance(node, ast.For) and _yields([node]):
            kept.append(iterator := f"<iterator {len(kept)}>")
            body = [
                _assign(_ROW, _call(iterables.step, _name(iterator))),
                ast.If(_test(_ROW, ast.Is(), None), [ast.Break()], []),
                ast.Assign([node.target], ast.Subscript(_name(_ROW), _constant(0), ast.Load())),
                *_with_steps(node.body, kept),
            ]
            start = _assign(iterator, _call(iterables.stepping_iterator, node.iter))
            found += (ast.copy_location(x, node) for x in (start, _forever(body)))
            continue
        if isinstance(node, ast.If | ast.While):
            node.body, node.orelse = _with_steps(node.body, kept), _with_steps(node.orelse, kept)
        found.append(node)
    return found


def _after(block: Sequence[ast.stmt], point: ast.stmt) -> list[ast.stmt]:
    """The continuation of a `yield` within a block."""
    n, node = next((n, x) for n, x in enumerate(block) if point in in_scope([x]))
    rest: list[ast.stmt] = []
    if isinstance(node, ast.If | ast.While):
        is_in_body = point in in_scope(node.body)
        rest = _after(node.body if is_in_body else node.orelse, point)
        if isinstance(node, ast.While) and is_in_body:
            # A loop of one trip gives `break` and `continue` their meaning.
            once = ast.For(ast.Name(_ROW, ast.Store()), _constant((None,)), rest, [node])
            jumps = any(isinstance(x, ast.Break | ast.Continue) for x in in_scope(rest))
            rest = [once] if jumps else [*rest, node]
    return [*rest, *block[n + 1 :]]


def _returning(block: Sequence[ast.stmt], points: Sequence[ast.stmt]) -> list[ast.stmt]:
    """A copy of a block, in which each `yield` notes its number and returns."""
    found: list[ast.stmt] = []
    for node in block:
        if isinstance(node, ast.Expr) and isinstance(node.value, ast.Yield):
            row = ast.Tuple([copy.deepcopy(node.value.value) or _constant(None)], ast.Load())
            notes = _assign(_AT, _constant(points.index(node))), _assign(_IS_OVER, _constant(False))
            return [*found, *notes, ast.copy_location(ast.Return(row), node)]
        if isinstance(node, ast.If | ast.While | ast.For):
            node = copy.copy(node)
            node.body, node.orelse = _returning(node.body, points), _returning(node.orelse, points)
            found.append(node)
        else:
            found.append(copy.deepcopy(node))
    return found


def _yields(nodes: Sequence[ast.AST]) -> bool:
    return any(isinstance(x, ast.Yield | ast.YieldFrom) for x in in_scope(nodes))


def _name(name: str) -> ast.expr:
    return ast.Name(name, ast.Load())


def _constant(value: Any) -> ast.expr:
    return ast.Constant(value)


def _assign(name: str, value: ast.expr) -> ast.stmt:
    return ast.Assign([ast.Name(name, ast.Store())], value)


def _test(name: str, op: ast.cmpop, value: int | None) -> ast.expr:
    return ast.Compare(_name(name), [op], [_constant(value)])


def _call(function: Callable[..., Any], argument: ast.expr) -> ast.expr:
    return ast.Call(_constant(function), [argument], [])


def _forever(body: list[ast.stmt]) -> ast.stmt:
    return ast.While(_constant(True), body, [])


def _function(name: str, parameters: Sequence[str], body: Sequence[ast.stmt]) -> ast.FunctionDef:
    signature = ast.arguments([], [ast.arg(x) for x in parameters], None, [], [], None, [])
    return ast.FunctionDef(name, signature, list(body), [])
