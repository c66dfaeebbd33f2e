"""The schedule of reductions down the long columns of a wide tensor, such as `a.sum(axis=0)`.

Following one vector down a whole column would touch a new page at every step. So a task keeps the
running results of a wide strip in scratch memory, and sweeps it once for each few steps down.
"""

from collections.abc import Sequence
from functools import partial

from plait.fusion.space import extent
from plait.ir.sizes import at_most, ceil_divide, product
from plait.ir.types import DType
from plait.kernels.elementwise import lower_elementwise
from plait.kernels.kernel import Kernel
from plait.kernels.loops.builder import immediate
from plait.kernels.loops.code import Operand, Type
from plait.kernels.refinement import stride
from plait.kernels.schedules.row_costs import RowSchedule
from plait.kernels.schedules.rows import RowWriter
from plait.kernels.scope import Scope
from plait.kernels.terms import IndexedExpr, Nest, ReadExpr, ReduceExpr
from plait.kernels.writer import KernelWriter
from plait.ops.elementwise import ADD
from plait.ops.reductions import identity
from plait.records import dataclass

_STRIP = 512
_STEPS = 8
_FAR_BYTES = 1 << 10
_CACHED_BYTES = 256 << 10


@dataclass(frozen=True)
class ColumnSchedule:
    """Strips of columns, each swept with the vectors of a row schedule."""

    vectors: RowSchedule


def column_schedule(nest: Nest, best: RowSchedule) -> ColumnSchedule | None:
    """`best` with strips, if its lanes run along a row loop and its reads would jump far."""
    if best.axis is None or best.axis >= len(nest.rows) or len(nest.columns) != 1:
        return None
    vector, (column,) = nest.rows[best.axis], nest.columns
    for read in (term for term in nest.terms if isinstance(term, ReadExpr)):
        step = stride(read.sizes[0], column)
        if step is not None and stride(read.sizes[0], vector) == 1:
            jump = step * read.dtype.bytes
            is_near = at_most(jump, _FAR_BYTES) or at_most(jump * extent(column), _CACHED_BYTES)
            if not is_near and not at_most(extent(column), 2 * _STEPS):
                return ColumnSchedule(best)
    return None


class ColumnWriter(RowWriter):
    def __init__(self, writer: KernelWriter, nest: Nest, schedule: ColumnSchedule) -> None:
        super().__init__(writer, nest, schedule.vectors, may_stage=False)
        self.totals = {
            reduction: writer.allocate(_total_type(reduction), _STRIP)
            for reduction in self.reductions
        }

    def write(self) -> Kernel:
        b, (*outer, vector), (column,) = self.builder, self.rows, self.columns
        shape = [*map(extent, outer), ceil_divide(extent(vector), _STRIP)]
        length = self.writer.size(extent(column))
        with self.writer.runs(shape) as (index, first, last), b.loop(first, last) as task:
            scope = Scope(self.writer).at(zip(outer, index, strict=True))
            self._start = b.multiply(task, _STRIP)
            sweep = partial(self._sweep, symbol=vector, start=self._start, most=_STRIP)
            for number, reduction in enumerate(self.reductions):
                sweep(scope, body=partial(self._clear, reduction))
                with self._column_loop(column, length, _STEPS, _STRIP) as top:
                    sweep(scope, body=partial(self._advance, self.reductions[: number + 1], top))
            by_rows = [write for write in self.nest.writes if write not in self.column_writes]
            if by_rows:
                sweep(scope, body=partial(self._write, by_rows))
            if self.column_writes:
                with self._column_loop(column, length, rows=_STRIP) as step:
                    sweep(scope.at([(column, step)]), body=partial(self._write, self.column_writes))
        return self.writer.finish("columns", product(shape), self.cycles)

    def _place(self, reduction: ReduceExpr, point: Scope) -> Operand:
        position = self.builder.subtract(point.registers[self.rows[-1]], self._start)
        return self.builder.offset(self.totals[reduction], position)

    def _recall(self, reductions: Sequence[ReduceExpr], point: Scope) -> None:
        for reduction in reductions:
            total = self.builder.load(self._place(reduction, point), point.lanes)
            point.values[reduction] = self.builder.convert(total, reduction.dtype)

    def _clear(self, reduction: ReduceExpr, point: Scope) -> None:
        dtype = _total_type(reduction)
        nothing = immediate(identity(reduction.combiner, dtype), Type(dtype, point.lanes))
        self.builder.store(self._place(reduction, point), nothing)

    def _advance(self, reductions: Sequence[ReduceExpr], top: Operand, point: Scope) -> None:
        b, (*done, reduction) = self.builder, reductions
        self._recall(done, point)
        point.hoist(reduction.operands)
        part = self._accumulate(point, reduction, (), (), top, _STEPS)
        place = self._place(reduction, point)
        operands = b.load(place, point.lanes), b.convert(part, _total_type(reduction))
        b.store(place, lower_elementwise(b, reduction.combiner, operands))

    def _write(self, writes: Sequence[IndexedExpr], point: Scope) -> None:
        self._recall(self.reductions, point)
        for write in writes:
            point.write(write)


def _total_type(reduction: ReduceExpr) -> DType:
    is_float_sum = reduction.combiner == ADD and reduction.dtype.is_float
    return DType.FLOAT64 if is_float_sum else reduction.dtype
