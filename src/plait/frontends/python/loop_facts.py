"""Ranges of the ints of a `while`, as facts that remove bounds checks from its body.

k = j
while k > 0 and a[k - 1] > x:       the test says that k >= 1,
    a[k] = a[k - 1]
    k -= 1                          and this that k <= j
"""

import ast
from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import cast

from plait.frontends.python.definitions import assigned
from plait.frontends.traced.values import Abstract
from plait.ir.sizes import Expr, Size

_MARGINS: dict[type, tuple[int, int]] = {
    ast.Lt: (1, 1),
    ast.LtE: (1, 0),
    ast.Gt: (-1, 1),
    ast.GtE: (-1, 0),
}
"""The sign of `right - left`, and how large that is at least."""


class WhileFacts:
    """Made on entry. `local` gives a variable that only this function can assign to, or None."""

    def __init__(self, loop: ast.While, local: Callable[[str], Abstract]) -> None:
        self._loop, self._local = loop, local
        self._is_plain = not any(isinstance(x, ast.NamedExpr) for x in ast.walk(loop.test))
        self._on_entry = list(self._tested())
        starts = {name: self._size(ast.Name(name)) for name in assigned(loop.body)}
        self._counters = [
            (ast.Name(name), start, sign)
            for name, start in starts.items()
            if start is not None and (sign := _direction(loop, name))
        ]

    def at_top(self) -> Iterator[Size]:
        """Sizes that are not negative as an iteration begins."""
        # A fact about what no iteration changes would let unchecked work be hoisted.
        yield from (x for x in self._tested() if x not in self._on_entry)
        for name, start, sign in self._counters if self._is_plain else ():
            if (now := self._size(name)) is not None and now != start:
                yield (now - start) * sign

    def _tested(self) -> Iterator[Size]:
        test = self._loop.test
        is_conjunction = isinstance(test, ast.BoolOp) and isinstance(test.op, ast.And)
        for part in cast(ast.BoolOp, test).values if is_conjunction else [test]:
            if self._is_plain and isinstance(part, ast.Compare):
                sides = pairwise(map(self._size, [part.left, *part.comparators]))
                for relation, (left, right) in zip(part.ops, sides, strict=True):
                    if type(relation) in _MARGINS and left is not None and right is not None:
                        sign, least = _MARGINS[type(relation)]
                        yield (right - left) * sign - least

    def _size(self, node: ast.expr) -> Size | None:
        value = self._local(node.id) if isinstance(node, ast.Name) else getattr(node, "value", None)
        return value if type(value) in (int, Expr) else None


def _direction(loop: ast.While, name: str) -> int:
    """1 if the body only ever adds constants to a variable, -1 if it only subtracts, or else 0."""
    signs: set[int] = set()

    def visit(node: ast.stmt) -> None:
        match node:
            case ast.AugAssign(ast.Name(target), ast.Add() | ast.Sub() as op, ast.Constant(int())):
                signs.update([1 if isinstance(op, ast.Add) else -1] * (target == name))
            case ast.If(test, body, orelse) | ast.While(test, body, orelse):
                for inner in (ast.Expr(test), *body, *orelse):
                    visit(inner)
            case _:
                signs.update([0] * (name in assigned([node])))

    for statement in loop.body:
        visit(statement)
    return signs.pop() if len(signs) == 1 else 0
