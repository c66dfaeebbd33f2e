"""The row schedule on a GPU, for reductions, stitched rows, pooling and plain contractions.

A team of threads takes a row. It makes one pass over the columns for each group of reductions, and
a last one for the outputs that have columns. What a pass has loaded or computed stays in registers,
as far as they go, so softmax and the norms read their row once.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

from plait.fusion.space import extent
from plait.ir.sizes import Symbol, at_most, nominal, product
from plait.ir.types import DType
from plait.kernels.elementwise import lower_elementwise
from plait.kernels.gpu.row_layout import RowLayout, column_writes, passes, row_layout
from plait.kernels.gpu.scope import ThreadScope, start_loads, write_all
from plait.kernels.gpu.writer import GridWriter
from plait.kernels.kernel import Kernel
from plait.kernels.loops.builder import immediate
from plait.kernels.loops.code import Code, Operand, Type, Variable
from plait.kernels.terms import Nest, ReduceExpr
from plait.ops.elementwise import ADD
from plait.ops.reductions import identity

_SUM_BLOCK = 128
"""How many numbers one lane adds up before the partial sum moves to a float64 total."""


def write_rows(writer: GridWriter, nest: Nest) -> Kernel:
    b, layout = writer.builder, row_layout(nest)
    teams, rows = layout.teams, product(layout.shape(layout.rows))
    with writer.tasks(teams.threads) as task:
        team, is_real = teams.team(writer, task), None
        if rows % (teams.threads // teams.width) != 0:
            # A team with no row repeats the last, since the others need it at their barriers.
            is_real = b.less(team, writer.size(rows))
            team = b.apply(Code.MINIMUM, team, writer.size(rows - 1))
        row = _at(ThreadScope(writer), layout, layout.rows, team)
        if isinstance(layout.count, int) or not (layout.kept and layout.has_rest):
            _RowWriter(writer, nest, layout).write(row, is_real)
        else:  # as one, these two would need the registers of both
            room = writer.size(layout.kept * teams.width)
            with b.when(b.less(room, writer.size(layout.count))):
                _RowWriter(writer, nest, replace(layout, kept=0)).write(row.at(), is_real)
            with b.otherwise():
                _RowWriter(writer, nest, replace(layout, has_rest=False)).write(row.at(), is_real)
    points = product(map(extent, (*layout.rows, *layout.columns)))
    return writer.finish("stitch" if column_writes(nest) else "reduce", teams.tasks(rows), points)


def _at(
    scope: ThreadScope, layout: RowLayout, loops: Sequence[Symbol], offset: Operand
) -> ThreadScope:
    index = dict(zip(loops, scope.writer.unflatten(offset, layout.shape(loops)), strict=True))
    scope = scope.at(index.items())
    if layout.vector not in index:
        return scope
    first = scope.builder.multiply(index[layout.vector], layout.lanes)
    return scope.along(layout.vector, first, layout.lanes, None)


class _RowWriter:
    def __init__(self, writer: GridWriter, nest: Nest, layout: RowLayout) -> None:
        self.writer, self.builder, self.nest, self.layout = writer, writer.builder, nest, layout
        self.teams, self.count = layout.teams, layout.count
        self.width, self.member = writer.size(self.teams.width), self.teams.member(writer)

    def write(self, row: ThreadScope, is_real: Operand | None) -> None:
        b, layout, last = self.builder, self.layout, column_writes(self.nest)
        full = nominal(self.count // self.teams.width) if isinstance(self.count, int) else 0
        kept = self._slots(row, self.writer.size(0), layout.kept, full)
        for reductions in passes(self.nest):
            row.hoist(x for reduction in reductions for x in reduction.operands)
            self._reduce(row, kept, reductions)

        leader = row.masked(is_real).masked(b.apply(Code.EQUAL, self.member, 0))
        write_all([row], [write for write in self.nest.writes if write not in last], leader.mask)
        if last:
            row.hoist(last)
            self._inform(kept, row)
            for first in range(0, len(kept), layout.unroll):
                write_all(kept[first : first + layout.unroll], last, is_real)
            self._sweep_rest(row, lambda slots: write_all(slots, last, is_real))

    # Slots

    def _slots(self, row: ThreadScope, start: Operand, slots: int, full: int) -> list[ThreadScope]:
        """The first `full` of them are known to lie within the row."""
        places = self.teams.places(self.writer, start, slots, self.count)
        return [
            _at(row, self.layout, self.layout.columns, place).masked(
                None if n < full else is_inside
            )
            for n, (place, is_inside) in enumerate(places)
        ]

    @staticmethod
    def _inform(slots: Sequence[ThreadScope], row: ThreadScope) -> None:
        for slot in slots:
            slot.values.update(row.values)

    def _sweep_rest(
        self,
        row: ThreadScope,
        body: Callable[[list[ThreadScope]], None],
        after_block: Callable[[], None] | None = None,
    ) -> None:
        """Gives `body` the slots that are not kept, a few at a time."""
        b, layout = self.builder, self.layout
        if not layout.has_rest:
            return
        start, stop = b.multiply(self.width, layout.kept), self.writer.size(self.count)
        step, width = b.multiply(self.width, layout.unroll), self.teams.width
        is_exact = (self.count - width * layout.kept) % (width * layout.unroll) == 0

        def sweep(start: Operand, stop: Operand) -> None:
            with b.loop(start, stop, step) as first:
                body(self._slots(row, first, layout.unroll, layout.unroll * is_exact))

        if after_block is None:
            sweep(start, stop)
            return
        block = b.multiply(step, _SUM_BLOCK // layout.unroll)
        with b.loop(start, stop, block) as first:
            sweep(first, b.apply(Code.MINIMUM, b.add(first, block), stop))
            after_block()

    # Reductions

    def _reduce(
        self, row: ThreadScope, kept: list[ThreadScope], reductions: Sequence[ReduceExpr]
    ) -> None:
        b, lanes = self.builder, self.layout.lanes
        parts = {
            term: b.variable(
                immediate(identity(term.combiner, term.dtype), Type(term.dtype, lanes))
            )
            for term in reductions
        }
        is_long = not at_most(self.count, 2 * _SUM_BLOCK * self.teams.width)
        totals = {
            term: b.variable(immediate(0, Type(DType.FLOAT64, row.lanes)))
            for term in reductions
            if self.layout.has_rest and is_long and term.combiner == ADD and term.dtype.is_float
        }

        def take(slots: list[ThreadScope]) -> None:
            start_loads(slots, [x for term in reductions for x in term.operands])
            for slot in slots:
                for term, part in parts.items():
                    self._accumulate(slot, term, part)

        def bank() -> None:
            for term, total in totals.items():
                part = self._fold(term, b.get(parts[term]), row.lanes)
                b.set(total, b.add(b.get(total), b.convert(part, DType.FLOAT64)))
                b.set(parts[term], immediate(0, parts[term].type))

        self._inform(kept, row)
        take(kept)
        self._sweep_rest(row, take, bank if totals else None)
        bank()
        for term, part in parts.items():
            if term in totals:
                mine = b.convert(b.get(totals[term]), term.dtype)
            else:
                mine = self._fold(term, b.get(part), row.lanes)
            row.values[term] = self.teams.combine(self.writer, term.combiner, mine)

    def _accumulate(self, slot: ThreadScope, term: ReduceExpr, part: Variable) -> None:
        b = self.builder
        x, *factor = map(slot.value, term.operands)
        old = b.get(part)
        if factor:
            new = b.multiply_add(x, factor[0], old)
        else:
            new = lower_elementwise(b, term.combiner, (old, x))
        b.set(part, b.select(slot.mask, new, old) if slot.mask else new)

    def _fold(self, term: ReduceExpr, part: Operand, lanes: int) -> Operand:
        """Combines the lanes of a vector that runs along the row."""
        b = self.builder
        if part.type.lanes == lanes:
            return part
        pieces = [b.extract(part, lane) for lane in range(part.type.lanes)]
        while len(pieces) > 1:
            pieces = [*pieces[2:], lower_elementwise(b, term.combiner, pieces[:2])]
        return pieces[0]
