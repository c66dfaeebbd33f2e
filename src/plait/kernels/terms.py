"""The tensor expression IR: each element as a function of the indices of the loops around it.

    y = exp(x.T)    is    y[i * m + j] = exp(x[j * n + i])

Expressions, or terms, form a DAG and are compared by identity. Views leave no expression of their
own: they are folded into the offsets of reads.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import field, replace
from functools import cached_property

from plait.ir.graph import Op, Origin
from plait.ir.sizes import Size, Symbol, symbols_of
from plait.ir.types import DType
from plait.ops.elementwise import Elementwise
from plait.records import dataclass


@dataclass(eq=False)
class IndexedExpr:
    """A scalar expression over loop indices, which enter through its symbolic `sizes`."""

    dtype: DType
    operands: tuple[IndexedExpr, ...]
    sizes: tuple[Size, ...]
    indices: frozenset[Symbol] = field(init=False)  # the index symbols that it depends on

    def __post_init__(self) -> None:
        own = {s for size in self.sizes for s in symbols_of(size) if s.limit is not None}
        self.indices = frozenset(own.union(*(x.indices for x in self.operands)) - self.binds())

    def binds(self) -> frozenset[Symbol]:
        """The index symbols that it binds in its operands."""
        return frozenset()

    @property
    def unconditional(self) -> tuple[IndexedExpr, ...]:
        """The operands that can be evaluated wherever the expression itself can."""
        return self.operands


@dataclass(eq=False)
class Literal(IndexedExpr):
    value: float


@dataclass(eq=False)
class SizeValue(IndexedExpr):
    """The value of `sizes[0]`, as an int64."""


@dataclass(eq=False)
class ReadExpr(IndexedExpr):
    """A load from `buffer`, at offset `sizes[0]`."""

    buffer: int


@dataclass(eq=False)
class WriteExpr(IndexedExpr):
    """Stores `operands[0]` at offset `sizes[0]`, unless one of the other sizes is negative.

    The other operands are evaluated either way, so that later writes can share their parts.
    """

    buffer: int

    @property
    def unconditional(self) -> tuple[IndexedExpr, ...]:
        return self.operands[1:] if self.sizes[1:] else self.operands


@dataclass(eq=False)
class Combination(IndexedExpr):
    """A linear combination of the operands. It may use fused multiply-adds."""

    factors: tuple[float, ...]


@dataclass(eq=False)
class ApplyExpr(IndexedExpr):
    """An elementwise op, applied to the operands."""

    op: Op


@dataclass(eq=False)
class ChoiceExpr(IndexedExpr):
    """A lazy select: `operands[0]` where no `sizes` are negative, and else `operands[1]`."""

    @property
    def unconditional(self) -> tuple[IndexedExpr, ...]:
        return ()


@dataclass(eq=False)
class Checked(IndexedExpr):
    """A bounds check of index `operands[0]` against `sizes[0]`. It wraps a negative index."""

    origin: Origin


@dataclass(eq=False)
class Lookup(IndexedExpr):
    """A gather's let binding: `operands[1]`, with `position` bound to `operands[0]`."""

    position: Symbol

    def binds(self) -> frozenset[Symbol]:
        return frozenset([self.position])

    @property
    def unconditional(self) -> tuple[IndexedExpr, ...]:
        return self.operands[:1]


@dataclass(eq=False)
class ReduceExpr(IndexedExpr):
    """A reduction of `operands[0]` over `columns`. With two operands, it is a dot product."""

    combiner: Elementwise
    columns: tuple[Symbol, ...]

    def binds(self) -> frozenset[Symbol]:
        return frozenset(self.columns)

    @property
    def unconditional(self) -> tuple[IndexedExpr, ...]:
        return ()


@dataclass(frozen=True)
class Nest:
    """A loop nest: parallel loops over `rows`, and in each row, reduction loops over `columns`."""

    rows: tuple[Symbol, ...]
    columns: tuple[Symbol, ...]
    writes: tuple[IndexedExpr, ...]

    @cached_property
    def terms(self) -> list[IndexedExpr]:
        return walk(self.writes)

    def mapped(
        self,
        change: Callable[[Size], Size],
        rows: tuple[Symbol, ...],
        columns: tuple[Symbol, ...],
        given: Mapping[IndexedExpr, IndexedExpr] | None = None,
    ) -> Nest:
        """A copy with other loops, its sizes changed, and the expressions in `given` replaced."""
        new = dict(given or {})
        for term in self.terms:
            if term in new:
                continue
            operands = tuple(new[operand] for operand in term.operands)
            sizes = tuple(map(change, term.sizes))
            if isinstance(term, ReduceExpr):
                new[term] = replace(term, operands=operands, columns=columns)
            else:
                new[term] = replace(term, operands=operands, sizes=sizes)
        return Nest(rows, columns, tuple(new[write] for write in self.writes))


def walk(
    roots: Iterable[IndexedExpr],
    below: Callable[[IndexedExpr], Iterable[IndexedExpr]] = lambda term: term.operands,
) -> list[IndexedExpr]:
    """A post-order walk from `roots` along `below`, which visits each expression once."""
    done: dict[IndexedExpr, None] = {}
    pending = [(root, False) for root in reversed(list(roots))]
    while pending:
        term, is_ready = pending.pop()
        if is_ready:
            done[term] = None
        elif term not in done:
            pending.append((term, True))
            pending += ((operand, False) for operand in reversed(list(below(term))))
    return list(done)


def is_zero(term: IndexedExpr) -> bool:
    """Whether it is a literal with no bit set."""
    return isinstance(term, Literal) and term.value == 0 and math.copysign(1, term.value) > 0


def instructions(term: IndexedExpr) -> int:
    """Roughly what `term` costs, without its operands, if its accesses are contiguous."""
    if isinstance(term, ApplyExpr) and isinstance(term.op, Elementwise):
        return term.op.cost
    if isinstance(term, Combination):
        return len(term.factors) - 1
    return {Literal: 0, Lookup: 0, ChoiceExpr: 4, Checked: 4}.get(type(term), 1)
