"""The row schedule, for maps, reductions, stitched rows, pooling and gathers.

A row makes one pass over the columns for each reduction, and a last one for the outputs that have
columns. The lanes of a vector run either along a column loop, and are combined at its end, or along
a row loop, so that several rows advance together. A map is the case with no columns.

The order in which a sum is taken depends on the sizes alone, never on the split into tasks.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from math import ceil

from plait.fusion.space import extent
from plait.ir.indexing import flatten
from plait.ir.sizes import Size, Symbol, at_most, ceil_divide, of_atom, product, symbols_of
from plait.ir.types import DType
from plait.kernels.elementwise import lower_elementwise
from plait.kernels.kernel import Kernel
from plait.kernels.loops.builder import Argument, immediate
from plait.kernels.loops.code import Code, Operand, Register, Type, Variable
from plait.kernels.schedules.row_costs import RowSchedule, cycles, register_lanes
from plait.kernels.scope import Scope, lanes_below
from plait.kernels.terms import (
    ChoiceExpr,
    IndexedExpr,
    Nest,
    ReduceExpr,
    instructions,
    is_zero,
    walk,
)
from plait.kernels.writer import KernelWriter
from plait.ops.elementwise import ADD
from plait.ops.reductions import identity

_TASK_ELEMENTS = 2048
_SUM_BLOCK = 128
"""How many numbers one lane adds up before the partial sum moves to a float64 total."""
_MAX_UNROLLED = 160  # instructions
_WORTH_STAGING = 6
"""An expression of more instructions than this is kept for later passes, and not recomputed."""


class RowWriter:
    """Writes a nest under a `RowSchedule`."""

    def __init__(
        self, writer: KernelWriter, nest: Nest, schedule: RowSchedule, may_stage: bool = True
    ) -> None:
        self.writer, self.builder, self.nest = writer, writer.builder, nest
        loops = (*nest.rows, *nest.columns)
        self.vector = None if schedule.axis is None else loops[schedule.axis]
        self.narrow = register_lanes(nest, self.builder.machine, self.vector) if self.vector else 1
        self.wide = self.narrow * schedule.unroll
        self.rows = sorted(nest.rows, key=lambda loop: loop == self.vector)
        self.columns = sorted(nest.columns, key=lambda loop: loop == self.vector)
        self.reductions = [term for term in nest.terms if isinstance(term, ReduceExpr)]
        self.column_writes = [w for w in nest.writes if not w.indices.isdisjoint(nest.columns)]
        self.point_cycles = cycles(nest, self.builder.machine, self.vector)
        self.most_unrolled = _MAX_UNROLLED // (schedule.unroll * sum(map(instructions, nest.terms)))
        self.limit: Operand | None = None  # a multiple of `wide`, at which the columns end early
        self.stages: dict[IndexedExpr, Operand] = {}
        self.staged_in: dict[IndexedExpr, IndexedExpr] = {}
        if may_stage:
            self._plan_stages()

    @property
    def cycles(self) -> Size:
        points = product(map(extent, (*self.rows, *self.columns)))
        return points * ceil(16 * self.point_cycles) // 16

    def write(self) -> Kernel:
        b = self.builder
        is_chunked = bool(self.rows) and self.vector not in self.columns
        outer = self.rows[:-1] if is_chunked else self.rows
        chunk = self.wide if self.columns else ceil(_TASK_ELEMENTS / self.wide) * self.wide
        length = extent(self.rows[-1]) if is_chunked else 1
        # The last axis of the tasks is the cheapest to step along, so a whole loop goes there.
        shape = [extent(loop) for loop in outer]
        place = max(len(shape) - 1, 0)
        shape.insert(place, ceil_divide(length, chunk))
        zeros = self._zeros()
        with self.writer.runs(shape) as (index, first, last), b.loop(first, last) as task:
            index.append(task)
            start = b.multiply(index.pop(place), chunk)
            scope = Scope(self.writer, zeros=zeros).at(zip(outer, index, strict=True))
            if is_chunked:
                if not self.columns:
                    scope.hoist(self.nest.writes)
                self._sweep(scope, self.rows[-1], start, chunk, self.write_row)
            else:
                self.write_row(scope)
        stem = "stitch" if self.column_writes else "reduce" if self.reductions else "map"
        return self.writer.finish(stem, product(shape), self.cycles)

    def write_row(self, scope: Scope) -> None:
        staged: list[IndexedExpr] = []
        for reduction in self.reductions:
            scope.values[reduction] = self._reduce(scope, reduction, staged)
            staged += (term for term, owner in self.staged_in.items() if owner is reduction)
        for write in self.nest.writes:
            if write not in self.column_writes:
                scope.write(write)
        if self.column_writes:

            def finish(point: Scope) -> None:
                self._unstage(point, staged)
                for write in self.column_writes:
                    point.write(write)

            scope.hoist(self.column_writes)
            with self._loops(scope, self.columns[:-1]) as inner:
                self._sweep(inner, self.columns[-1], None, None, finish)

    def _zeros(self) -> Operand | None:
        """For padding that the vector loop does not cross, if that loop is short."""
        if self.vector is None or not at_most(extent(self.vector), _TASK_ELEMENTS):
            return None
        padded = [
            term.dtype
            for term in self.nest.terms
            if isinstance(term, ChoiceExpr) and is_zero(term.operands[1])
            if not any(self.vector in symbols_of(margin) for margin in term.sizes)
        ]
        widest = max(padded, key=lambda dtype: dtype.bytes, default=None)
        return self.writer.filled(widest, extent(self.vector), 0) if widest else None

    # Loops

    def _column_loop(
        self, column: Symbol, stop: Argument, step: int = 1, rows: int | None = None
    ) -> AbstractContextManager[Register]:
        """The columns can be of any length, so they poll. `rows` advance together."""
        rows = rows or (self.wide if self.vector in self.rows else 1)
        inner = product(map(extent, self.columns[self.columns.index(column) + 1 :]))
        each = inner * ceil(rows * self.point_cycles)
        return self.writer.long_loop(0, stop, step, length=extent(column), cycles=each)

    @contextmanager
    def _loops(self, scope: Scope, symbols: Sequence[Symbol]) -> Iterator[Scope]:
        with ExitStack() as stack:
            for symbol in symbols:
                loop = self._column_loop(symbol, self.writer.size(extent(symbol)))
                scope = scope.at([(symbol, stack.enter_context(loop))])
            yield scope

    def _sweep(
        self,
        scope: Scope,
        symbol: Symbol,
        start: Operand | None,
        most: int | None,
        body: Callable[[Scope], None],
    ) -> None:
        """Run `body` over a loop, or over at most `most` of its points from `start`.

        Both are multiples of the wide vector. What is left after those goes a register at a time.
        """
        b, length = self.builder, extent(symbol)
        is_tap = symbol in self.columns and self.vector in self.rows and not (start or self.limit)
        if is_tap and isinstance(length, int) and length <= self.most_unrolled:
            for n in range(length):  # so that a window's masks leave the loops
                body(scope.at([(symbol, self.writer.size(n))]))
            return
        wide, narrow = (self.wide, self.narrow) if symbol == self.vector else (1, 1)
        stop, split = self.writer.size(length), self.writer.size(length // wide * wide)
        if start is None or most is None or at_most(length, most):
            start = self.writer.size(0)
        else:
            stop, split = (b.apply(Code.MINIMUM, b.add(start, most), x) for x in (stop, split))
        if self.limit and symbol in self.columns:
            stop, split = (b.apply(Code.MINIMUM, self.limit, x) for x in (stop, split))
        if length // wide != 0:
            loop = b.loop(start, split, wide) if most else self._column_loop(symbol, split, wide)
            with loop as first:
                body(scope.along(symbol, first, wide, None))
        if length % wide != 0:
            with b.loop(split, stop, narrow) as first:
                is_whole = length % narrow == 0
                mask = None if is_whole else lanes_below(b, b.subtract(stop, first), narrow)
                body(scope.along(symbol, first, narrow, mask))

    # Reductions

    def _reduce(
        self, scope: Scope, reduction: ReduceExpr, staged: Sequence[IndexedExpr]
    ) -> Operand:
        b = self.builder
        scope.hoist(reduction.operands)
        block = _SUM_BLOCK * (self.wide if self.vector in self.columns else 1)
        is_float_sum = reduction.combiner == ADD and reduction.dtype.is_float
        if not is_float_sum or at_most(product(map(extent, self.columns)), 2 * block):
            return self._accumulate(scope, reduction, staged, self.columns[:-1])
        total = b.variable(immediate(0, Type(DType.FLOAT64, scope.lanes)))
        *outer, last = self.columns
        blocks = self._column_loop(last, self.writer.size(extent(last)), block)
        with self._loops(scope, outer) as inner, blocks as start:
            part = self._accumulate(inner, reduction, staged, (), start, block)
            b.set(total, b.add(b.get(total), b.convert(part, DType.FLOAT64)))
        return b.convert(b.get(total), reduction.dtype)

    def _accumulate(
        self,
        scope: Scope,
        reduction: ReduceExpr,
        staged: Sequence[IndexedExpr],
        outer: Sequence[Symbol],
        start: Operand | None = None,
        most: int | None = None,
    ) -> Operand:
        b = self.builder
        is_across = self.vector in self.columns
        nothing = identity(reduction.combiner, reduction.dtype)
        widths = (self.wide, self.narrow) if is_across else (scope.lanes,)
        sums = {n: b.variable(immediate(nothing, Type(reduction.dtype, n))) for n in widths}
        used: dict[Variable, None] = {}

        def combine(x: Operand, y: Operand) -> Operand:
            return lower_elementwise(b, reduction.combiner, (x, y))

        def step(point: Scope) -> None:
            self._unstage(point, staged)
            x, *factor = map(point.value, reduction.operands)
            self._stage(point, reduction)
            variable = sums[point.lanes]
            used[variable] = None
            old = b.get(variable)
            new = b.multiply_add(x, factor[0], old) if factor else combine(old, x)
            b.set(variable, b.select(point.mask, new, old) if is_across and point.mask else new)

        with self._loops(scope, outer) as inner:
            self._sweep(inner, self.columns[-1], start, most, step)
        if not is_across:
            return b.get(sums[scope.lanes])
        parts = [part for variable in used for part in self._cut(b.get(variable), self.narrow)]
        while len(parts) > 1 or parts[0].type.lanes > 1:
            if len(parts) == 1:
                parts = self._cut(parts[0], parts[0].type.lanes // 2)
            parts = [*parts[2:], combine(parts[0], parts[1])]
        return parts[0]

    def _cut(self, vector: Operand, lanes: int) -> list[Operand]:
        if vector.type.lanes == lanes:
            return [vector]
        starts = range(0, vector.type.lanes, lanes)
        return [self.builder.shuffle(vector, vector, range(n, n + lanes)) for n in starts]

    # Staging

    def _plan_stages(self) -> None:
        """Chooses the costly values, such as `exp`, to keep in scratch for a later pass."""
        computed_in: dict[IndexedExpr, IndexedExpr] = {}

        def inside(term: IndexedExpr) -> Sequence[IndexedExpr]:
            is_at_hand = term in self.staged_in or term.indices.issubset(self.rows)
            return () if is_at_hand else term.operands

        def new_part(term: IndexedExpr) -> Sequence[IndexedExpr]:
            return () if term in computed_in or not inside(term) else term.unconditional

        passes: list[tuple[IndexedExpr | None, Sequence[IndexedExpr]]] = [
            (r, r.operands) for r in self.reductions
        ]
        for owner, roots in (*passes, (None, self.column_writes)):
            for term in walk(roots, new_part):
                if term.indices.issubset(self.rows) or term in self.staged_in:
                    continue
                if term in computed_in:
                    if sum(map(instructions, walk([term], inside))) > _WORTH_STAGING:
                        self.staged_in[term] = computed_in[term]
                elif owner:
                    computed_in[term] = owner
        count = product(map(extent, self.columns)) * (self.wide if self.vector in self.rows else 1)
        # A masked tail stores and loads whole registers, which keeps store forwarding working.
        for term in self.staged_in:
            self.stages[term] = self.writer.allocate(term.dtype, count + self.narrow)

    def _stage_address(self, point: Scope, term: IndexedExpr) -> Operand:
        offset: Size = flatten([*map(of_atom, self.columns)], tuple(map(extent, self.columns)))
        scale = self.wide if self.vector in self.rows else 1
        return self.builder.offset(self.stages[term], point.index(offset * scale, first_lane=True))

    def _stage(self, point: Scope, reduction: IndexedExpr) -> None:
        for term, owner in self.staged_in.items():
            if owner is reduction:
                value = self.builder.splat(point.value(term), point.lanes)
                self.builder.store(self._stage_address(point, term), value)

    def _unstage(self, point: Scope, staged: Sequence[IndexedExpr]) -> None:
        for term in staged:
            lanes = point.lanes if point.vector in term.indices else 1
            point.values[term] = self.builder.load(self._stage_address(point, term), lanes)
