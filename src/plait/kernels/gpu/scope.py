"""Emits loop IR for tensor expressions, in one thread of a GPU.

The lanes of a vector are neighbouring elements that one thread holds. The mask may be a scalar, and
may have no lane active. A masked access is one predicated instruction, where a branch would make
the thread wait for each load before it starts the next.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial, reduce

from plait.ir.sizes import Atom, Opaque, Operator, Size, is_nonnegative
from plait.ir.types import DType
from plait.kernels.gpu.access import is_aligned, is_uniform
from plait.kernels.gpu.writer import GridWriter
from plait.kernels.loops.builder import immediate
from plait.kernels.loops.code import Code, Operand, Type
from plait.kernels.scope import Scope
from plait.kernels.terms import Checked, ChoiceExpr, IndexedExpr, Literal, Lookup, ReadExpr, walk
from plait.records import dataclass


@dataclass(frozen=True)
class ThreadScope(Scope):
    """A `Scope` that predicates its accesses, where a CPU would branch."""

    writer: GridWriter

    def masked(self, condition: Operand | None) -> ThreadScope:
        """This scope, with its values so far, where `condition` also holds."""
        mask = self.mask if condition is None else self._active(condition)
        return replace(self.at(), mask=mask)

    def still_needs(self, term: IndexedExpr) -> Sequence[IndexedExpr]:
        return () if term in self.values else term.unconditional

    def holds(self, conditions: Iterable[Size]) -> Operand:
        b = self.builder
        indices = (self.index(size, first_lane=self._is_uniform(size)) for size in conditions)
        tests = (b.apply(Code.LESS_EQUAL, 0, index) for index in indices)
        return reduce(partial(b.apply, Code.AND), tests)

    def _is_uniform(self, condition: Size) -> bool:
        if self.vector is None or self._step(condition) is None:
            return False
        return is_uniform(condition, self.vector, self.lanes)

    def _evaluate(self, term: IndexedExpr) -> Operand:
        b = self.builder
        match term:
            case ReadExpr():
                pointer, offsets = self._address(term.buffer, term.sizes[0])
                if offsets is not None:
                    return b.gather(pointer, offsets, self.mask)
                if self._step(term.sizes[0]) == 0:
                    return b.load(pointer, 1, self.mask and b.any(self.mask))
                return b.load(pointer, self.lanes, self.mask)
            case ChoiceExpr(operands=(inside, Literal() as fill)):
                condition = self.holds(term.sizes)
                return b.select(condition, self.masked(condition).value(inside), self.value(fill))
            case Lookup(operands=(Checked() as checked, body)):
                position, length = self.value(checked), self.index(checked.sizes[0])
                is_inside = b.less(*(b.convert(x, DType.UINT64) for x in (position, length)))
                return self.masked(is_inside).at([(term.position, position)]).value(body)
        return super()._evaluate(term)

    def _active(self, condition: Operand) -> Operand:
        return self.builder.apply(Code.AND, condition, self.mask) if self.mask else condition

    def _address(self, buffer: int, offset: Size) -> tuple[Operand, Operand | None]:
        pointer, offsets = super()._address(buffer, offset)
        if self.vector is None or self._step(offset) != 1:
            return pointer, offsets
        is_whole = self.mask is None or self.mask.type.lanes == 1
        if (
            is_whole
            and self.writer.is_aligned(buffer)
            and is_aligned(offset, self.vector, self.lanes)
        ):
            return pointer, None
        return pointer, immediate(range(self.lanes), Type(DType.INT64, self.lanes))

    def _atom(self, atom: Atom, first_lane: bool) -> Operand:
        divisions = (Operator.QUOTIENT, Operator.REMAINDER)
        if isinstance(atom, Opaque) and atom.operator in divisions:
            sides = (atom.left, atom.right)
            if all(map(is_nonnegative, sides)):
                left, right = (self.index(side, first_lane) for side in sides)
                results = self.writer.divide_below(left, right, atom.left + atom.right)
                return results[divisions.index(atom.operator)]
        return super()._atom(atom, first_lane)


def start_loads(points: Sequence[ThreadScope], roots: Sequence[IndexedExpr]) -> None:
    """Puts what `roots` read before the arithmetic of any point, so that the loads overlap."""
    for point in points:
        for term in walk(roots, point.still_needs):
            if isinstance(term, ReadExpr | ChoiceExpr | Lookup):
                point.value(term)


def write_all(
    points: Sequence[ThreadScope], writes: Sequence[IndexedExpr], mask: Operand | None = None
) -> None:
    """Emits all loads, then the arithmetic, then the stores. `mask` applies only to the stores."""
    start_loads(points, writes)
    for point in points:
        for write in writes:
            point.value(write.operands[0])
    for point in points:
        for write in writes:
            point.masked(mask).write(write)
