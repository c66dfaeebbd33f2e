"""Static analysis of a function's syntax tree: parameters, scopes and liveness."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from inspect import Parameter, Signature
from pathlib import PurePath
from typing import TypeAlias

Function: TypeAlias = ast.FunctionDef | ast.Lambda
Names: TypeAlias = frozenset[str]

_LAZY = ("enumerate", "filter", "iter", "map", "zip")


class Definition:
    """A function's syntax tree, with its variables and the live set after each statement."""

    def __init__(self, node: Function, path: str, lines: Sequence[str]) -> None:
        self.node, self.path, self.lines = node, path, lines
        self.name = node.name if isinstance(node, ast.FunctionDef) else "<lambda>"
        self.file = PurePath(path).name
        self.body: list[ast.stmt] = (
            node.body
            if isinstance(node, ast.FunctionDef)
            else [ast.copy_location(ast.Return(node.body), node.body)]
        )
        own = list(in_scope(self.body))
        self.globals = {n for x in own if isinstance(x, ast.Global) for n in x.names}
        outer = {n for x in own if isinstance(x, ast.Nonlocal) for n in x.names} | self.globals
        named = dict.fromkeys((*self.signature.parameters, *assigned(self.body)))
        self.variables = [name for name in named if name not in outer]
        self.mentioned = _mentioned(self.body) - self.globals
        # Code that runs later may read these, so they stay alive.
        self.shared = _mentioned(_deferred(self.body))
        if "super" in self.mentioned:
            self.shared |= {*self.variables[:1]}
        self.statements = sum(isinstance(x, ast.stmt) for x in own)
        self.is_generator = any(isinstance(x, ast.Yield | ast.YieldFrom) for x in own)
        self.live_after: dict[ast.stmt, Names] = {}
        self.live_at_top: dict[ast.stmt, Names] = {}  # of each loop
        self.live_after_clauses: dict[ast.stmt, Names] = {}  # of a `try`, ahead of its `finally`
        self.pinned: dict[ast.stmt, Names] = {}  # what is live if a `try` or a `with` catches
        self.live_at_start = self._live(self.body, frozenset(), frozenset(), frozenset())
        self._inner: dict[Function, Definition] = {}

    def inner(self, node: Function) -> Definition:
        if node not in self._inner:
            self._inner[node] = Definition(node, self.path, self.lines)
        return self._inner[node]

    @cached_property
    def defaults(self) -> dict[str, ast.expr]:
        given = self.node.args
        positional = [*given.posonlyargs, *given.args]
        last = positional[len(positional) - len(given.defaults) :]
        pairs = zip((*last, *given.kwonlyargs), (*given.defaults, *given.kw_defaults), strict=True)
        return {parameter.arg: default for parameter, default in pairs if default}

    @cached_property
    def signature(self) -> Signature:
        given = self.node.args
        groups = (
            (Parameter.POSITIONAL_ONLY, given.posonlyargs),
            (Parameter.POSITIONAL_OR_KEYWORD, given.args),
            (Parameter.VAR_POSITIONAL, [given.vararg] if given.vararg else []),
            (Parameter.KEYWORD_ONLY, given.kwonlyargs),
            (Parameter.VAR_KEYWORD, [given.kwarg] if given.kwarg else []),
        )
        return Signature(
            [
                Parameter(x.arg, kind, default=None if x.arg in self.defaults else Parameter.empty)
                for kind, group in groups
                for x in group
            ]
        )

    def _live(self, block: Sequence[ast.stmt], live: Names, broken: Names, top: Names) -> Names:
        """What is live before a block, given what is after it, after its loop, and at its top."""
        for statement in reversed(block):
            self.live_after[statement] = live
            match statement:
                case ast.If(test, body, orelse):
                    arms = (self._live(arm, live, broken, top) for arm in (body, orelse))
                    live = _read([test]).union(*arms)
                case ast.While() | ast.For():
                    live = self._live_in_loop(statement, live, broken, top)
                case ast.With(items, body) if all(map(is_errstate, items)):
                    live = _read(items) | self._live(body, live, broken, top)
                case ast.With(items, body):
                    self.pinned[statement] = live
                    live |= _read(items) | self._live(body, live, broken, top)
                case ast.Try():
                    live = self._live_in_try(statement, live, broken, top)
                case ast.Match(subject, cases):
                    tests = [x for case in cases for x in (case.pattern, case.guard) if x]
                    arms = (self._live(case.body, live, broken, top) for case in cases)
                    live = live.union(_read([subject, *tests]), *arms)
                case ast.TryStar():  # any part may be skipped
                    live = live | broken | top | _read([statement])
                case ast.Break():
                    live = broken
                case ast.Continue():
                    live = top
                case ast.Return() | ast.Raise():
                    live = _read([statement])
                case _:
                    live = (live - _overwritten([statement])) | _read([statement])
        return live

    def _live_in_try(self, node: ast.Try, after: Names, broken: Names, top: Names) -> Names:
        final = _read(node.finalbody)
        if node.finalbody:  # a jump goes through it
            after |= broken | top | final
            self._live(node.finalbody, after, broken, top)
        self.live_after_clauses[node] = after
        clauses = (self._live(x.body, after, broken, top) for x in node.handlers)
        self.pinned[node] = pinned = final.union(*clauses)
        rest = self._live(node.orelse, after, broken, top)
        classes = _read(x.type for x in node.handlers if x.type)
        return pinned | classes | self._live(node.body, rest, broken, top)

    def _live_in_loop(
        self, loop: ast.While | ast.For, after: Names, broken: Names, outer_top: Names
    ) -> Names:
        top = self._live(loop.orelse, after, broken, outer_top)
        if isinstance(loop, ast.While):
            is_endless = isinstance(loop.test, ast.Constant) and loop.test.value
            top, entry, targets = (frozenset() if is_endless else top) | _read([loop.test]), [], []
        else:
            top, entry, targets = top | _read([loop.target]), [loop.iter], [loop.target]
        for _ in range(2):
            top |= self._live(loop.body, top, after, top) - _overwritten(targets)
        self.live_at_top[loop] = top
        return top | _read(entry)


def in_scope(nodes: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """The nodes, and all below them but the bodies of functions and comprehensions' targets."""
    pending = list(nodes)[::-1]
    while pending:
        yield (node := pending.pop())
        if isinstance(node, ast.comprehension):
            pending += (node.iter, *node.ifs)
        elif not isinstance(node, ast.FunctionDef | ast.Lambda | ast.ClassDef):
            pending += list(ast.iter_child_nodes(node))[::-1]


def assigned(nodes: Iterable[ast.AST]) -> list[str]:
    names = []
    for node in in_scope(nodes):
        match node:
            case ast.Name(name, ast.Store() | ast.Del()) | ast.FunctionDef(name):
                names.append(name)
            case ast.ExceptHandler(name=bound) | ast.MatchAs(name=bound) | ast.MatchStar(bound):
                names += [bound] if bound else []
            case ast.alias(name, asname):
                names.append(asname or name.partition(".")[0])
    return list(dict.fromkeys(names))


def is_errstate(item: ast.withitem) -> bool:
    """By its spelling. Unlike other context managers, it never swallows an exception."""
    call = item.context_expr
    return isinstance(call, ast.Call) and ast.unparse(call.func).endswith("errstate")


def always_jumps(block: Sequence[ast.stmt]) -> bool:
    match block[-1:]:
        case [ast.If(body=body, orelse=orelse)]:
            return always_jumps(body) and always_jumps(orelse)
        case [ast.Return() | ast.Break() | ast.Continue()]:
            return True
    return False


def _all(nodes: Iterable[ast.AST]) -> Iterator[ast.AST]:
    return (inner for node in nodes for inner in ast.walk(node))


def _mentioned(nodes: Iterable[ast.AST]) -> Names:
    return frozenset(node.id for node in _all(nodes) if isinstance(node, ast.Name))


def _read(nodes: Iterable[ast.AST]) -> Names:
    names = set()
    for node in _all(nodes):
        match node:
            case ast.Name(name, ast.Load() | ast.Del()) | ast.AugAssign(ast.Name(name)):
                names.add(name)
    return frozenset(names)


def _overwritten(nodes: Sequence[ast.AST]) -> Names:
    """An assignment expression may be skipped, and an annotation alone assigns nothing."""
    inner = list(in_scope(nodes))
    if any(isinstance(x, ast.AnnAssign) and not x.value for x in inner):
        return frozenset()
    return frozenset(assigned(nodes)) - {x.target.id for x in inner if isinstance(x, ast.NamedExpr)}


def _deferred(body: Sequence[ast.stmt]) -> Iterator[ast.AST]:
    """Inner functions, and the generator expressions that a call does not use up."""
    calls = (node for node in _all(body) if isinstance(node, ast.Call))
    arguments = {
        x for call in calls if getattr(call.func, "id", "") not in _LAZY for x in call.args
    }
    for node in _all(body):
        is_kept = isinstance(node, ast.GeneratorExp) and node not in arguments
        if is_kept or isinstance(node, ast.FunctionDef | ast.Lambda):
            yield node
