"""Terms: what one element of a tensor is, as a function of the indices of the loops around it.

Terms form a DAG, and are compared by identity. Views leave no term of their own: they are folded
into the offsets of reads.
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
    dtype: DType
    operands: tuple[IndexedExpr, ...]
    sizes: tuple[Size, ...]
    indices: frozenset[Symbol] = field(init=False)  # the index symbols that it depends on

    def __post_init__(self) -> None:
        own = {s for size in self.sizes for s in symbols_of(size) if s.limit is not None}
        self.indices = frozenset(own.union(*(x.indices for x in self.operands)) - self.binds())

    def binds(self) -> frozenset[Symbol]:
        return frozenset()

    @property
    def unconditional(self) -> tuple[IndexedExpr, ...]:
        """The operands that can be evaluated wherever the term itself can."""
        return self.operands


@dataclass(eq=False)
class Literal(IndexedExpr):
    value: float


@dataclass(eq=False)
class SizeValue(IndexedExpr):
    """`sizes[0]`, as an int64."""


@dataclass(eq=False)
class ReadExpr(IndexedExpr):
    """The element at offset `sizes[0]`."""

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
    """The sum of the operands, each times its factor. It may use fused multiply-adds."""

    factors: tuple[float, ...]


@dataclass(eq=False)
class ApplyExpr(IndexedExpr):
    op: Op


@dataclass(eq=False)
class ChoiceExpr(IndexedExpr):
    """`operands[0]` where no `sizes` are negative, else `operands[1]`. The other is not read."""

    @property
    def unconditional(self) -> tuple[IndexedExpr, ...]:
        return ()


@dataclass(eq=False)
class Checked(IndexedExpr):
    """`operands[0]` as an index into `sizes[0]` elements: counted from the start, or a failure."""

    origin: Origin


@dataclass(eq=False)
class Lookup(IndexedExpr):
    """`operands[1]`, in which `position` stands for the value of `operands[0]`."""

    position: Symbol

    def binds(self) -> frozenset[Symbol]:
        return frozenset([self.position])

    @property
    def unconditional(self) -> tuple[IndexedExpr, ...]:
        return self.operands[:1]


@dataclass(eq=False)
class ReduceExpr(IndexedExpr):
    """Combines `operands[0]` over `columns`. With two operands, it sums their products."""

    combiner: Elementwise
    columns: tuple[Symbol, ...]

    def binds(self) -> frozenset[Symbol]:
        return frozenset(self.columns)

    @property
    def unconditional(self) -> tuple[IndexedExpr, ...]:
        return ()


@dataclass(frozen=True)
class Nest:
    """Loops over `rows`, and within each row over `columns` for the terms that depend on them."""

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
        """The nest for other loops, with its sizes changed and the `given` terms replaced."""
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
    """The terms that `below` leads to from `roots`, each once, operands first."""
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
