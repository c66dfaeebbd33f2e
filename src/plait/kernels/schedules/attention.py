"""The schedule of fused attention: a matmul, work along its rows, and a second matmul.

A task takes a strip of rows through all three stages, so the scores stay in the cache and memory
grows only linearly with the length. Whole rows are at hand, so the arithmetic is that of the
separate kernels, to the bit. All three stages end at the last key that a mask lets some row of the
strip see, unless the later ones could change a result.

Decoding has few queries, and is bound by reading the KV cache. So keys and values are then read in
place, unpacked, and a task is all the heads that share them.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from plait.fusion.fused import FusedArea
from plait.fusion.space import extent
from plait.ir.sizes import ceil_divide, maximum, minimum, product
from plait.kernels.kernel import Kernel
from plait.kernels.loops.code import Code, Operand
from plait.kernels.loops.flow import FALSE, TRUE
from plait.kernels.lowering import Lowering
from plait.kernels.refinement import refine
from plait.kernels.schedules.masking import are_bounded, find_mask
from plait.kernels.schedules.matmul import MatmulWriter, product_schedules
from plait.kernels.schedules.matmul_form import as_matmul
from plait.kernels.schedules.packing import allocate_panels, pack_panel
from plait.kernels.schedules.row_costs import along_columns
from plait.kernels.schedules.rows import RowWriter
from plait.kernels.schedules.thin import ThinWriter, group_size, suits_thin
from plait.kernels.scope import Scope
from plait.kernels.writer import KernelWriter
from plait.records import dataclass

FEW_QUERIES = 3
"""A strip has room for so many rows of each head of the largest group."""


@dataclass(frozen=True)
class AttentionSchedule:
    strip_rows: int = 24  # a multiple of the rows of every tile


ATTENTION_SCHEDULES = (AttentionSchedule(), AttentionSchedule(48), AttentionSchedule(96))


def write_attention(writer: KernelWriter, area: FusedArea, schedule: AttentionSchedule) -> Kernel:
    b, size, strip = writer.builder, writer.size, schedule.strip_rows
    passed = [stage.outputs[0] for stage in area.stages[:-1]]
    places = {value: n for n, value in enumerate((*area.inputs, *area.outputs, *passed))}
    first, middle, last = (Lowering(stage, places) for stage in area.stages)
    *batch, rows, columns = area.stages[0].dominant.output.shape
    strips = [writer.allocate(value.dtype, strip * columns) for value in passed]
    scores, mix = _Stage(writer, first, strip), _Stage(writer, last, strip)
    nest = refine(middle.nest())
    softmax = RowWriter(writer, nest, along_columns(nest, b.machine))
    mask = None if mix.form.taps else find_mask(scores.form, nest, places[passed[0]])
    # The keys and values of a matrix are looked at once, when a strip first could skip some.
    is_unchecked, is_bounded = b.variable(TRUE), b.variable(FALSE)

    def softmax_row(row: Operand) -> Scope:
        index = writer.unflatten(row, [extent(loop) for loop in nest.rows])
        return Scope(writer).at(zip(nest.rows, index, strict=True))

    def weigh(
        above: Operand, top: Operand, bottom: Operand, check: Callable[[Scope], None]
    ) -> None:
        scores.multiply(top, bottom, columns=softmax.limit)
        with b.loop(b.add(above, top), b.add(above, bottom)) as row:
            softmax.write_row(scope := softmax_row(row))
            check(scope)

    def weigh_seen(above: Operand, top: Operand, bottom: Operand) -> Operand | None:
        """Gives the number of keys that have weights, unless that is always all of them."""
        if mask is None:
            weigh(above, top, bottom, lambda _: None)
            return None
        seen, is_due = b.variable(mask.keys_seen(scores.scope, top, bottom)), b.variable(TRUE)
        with b.when(b.less(b.get(seen), size(columns))):
            with b.when(b.get(is_unchecked)):
                b.set(is_bounded, b.apply(Code.AND, scores.is_bounded(), mix.is_bounded()))
                b.set(is_unchecked, FALSE)
            queries = mask.are_queries_bounded(scores.scope, top, bottom)
            may_skip = b.apply(Code.AND, b.get(is_bounded), queries)
            b.set(seen, b.select(may_skip, b.get(seen), size(columns)))

        def check(row: Scope) -> None:
            b.set(seen, b.select(mask.leaves_no_weight(row), b.get(seen), size(columns)))

        # A second time, with all keys, if the hidden ones turn out to matter.
        with b.loop(0, 2), b.when(b.get(is_due)):
            tried = b.get(seen)
            softmax.limit = b.apply(Code.AND, b.add(tried, softmax.wide - 1), -softmax.wide)
            weigh(above, top, bottom, check)
            b.set(is_due, b.less(tried, b.get(seen)))
        return b.get(seen)

    @contextmanager
    def in_strips(first_row: Operand) -> Iterator[None]:
        """The stages index whole tensors, so these begin as far before the strip as it is in."""
        writer.buffers += [b.offset(x, b.multiply(first_row, size(-columns))) for x in strips]
        yield
        del writer.buffers[-len(strips) :]

    def attend_in_tiles(matrix: Operand, begin: Operand, end: Operand) -> None:
        scores.open(matrix)
        mix.open(matrix)
        above = b.multiply(matrix, size(rows))
        b.set(is_unchecked, TRUE)
        with b.loop(begin, end) as task:
            top = b.multiply(task, strip)
            bottom = b.apply(Code.MINIMUM, b.add(top, strip), size(rows))
            with in_strips(b.add(above, top)):
                mix.multiply(top, bottom, depth=weigh_seen(above, top, bottom))

    def attend_in_place(first: Operand) -> None:
        def multiply(stage: _Stage) -> None:
            thin = ThinWriter(stage.tiles, group)
            with b.loop(0, size(rows)) as row:
                thin.multiply(lambda member: stage.scope_of(b.add(first, member)), row)

        above, softmax.limit = b.multiply(first, size(rows)), None
        with in_strips(above):
            multiply(scores)
            with b.loop(above, b.add(above, size(group * rows))) as row:
                softmax.write_row(softmax_row(row))
            multiply(mix)

    may_be_few = suits_thin(scores.form) and suits_thin(mix.form)
    group = group_size(scores.form, mix.form) if may_be_few else 1
    tasks_in_group = 1 + (group - 1) * minimum(maximum(rows - FEW_QUERIES, 0), 1)
    shape = [product(batch) // group * tasks_in_group, ceil_divide(rows, strip)]
    with writer.runs(shape) as ((index,), begin, end):
        for is_many in writer.exceeds(rows, FEW_QUERIES) if may_be_few else [True]:
            if is_many:
                attend_in_tiles(index, begin, end)
            else:
                attend_in_place(b.multiply(index, group))
    cycles = scores.tiles.cycles + softmax.cycles + mix.tiles.cycles
    return writer.finish("attention", product(shape), cycles)


class _Stage:
    """One of the two matmuls. Its right operand is packed whole, once for all strips."""

    def __init__(self, writer: KernelWriter, lowering: Lowering, strip: int) -> None:
        machine = writer.builder.machine
        form = as_matmul(lowering, lowering.nest(), machine, by_matrix=True)
        assert form, "fusion admits only products that suit tiles"
        self.form, self.scope = form, Scope(writer)
        schedule = product_schedules(machine)[0].for_strips(strip // form.tile.rows)
        self.tiles = MatmulWriter(writer, form, schedule)
        self.panels = allocate_panels(self.scope, form, self.tiles.panels * self.tiles.steps)

    def scope_of(self, matrix: Operand) -> Scope:
        writer, batch = self.scope.writer, self.form.batch
        index = writer.unflatten(matrix, [extent(loop) for loop in batch])
        return Scope(writer).at(zip(batch, index, strict=True))

    def open(self, matrix: Operand) -> None:
        writer, form, self.scope = self.scope.writer, self.form, self.scope_of(matrix)
        b, steps = writer.builder, writer.size(self.tiles.steps)
        with b.loop(0, writer.size(extent(form.width)), form.tile.width) as column:
            target = b.offset(self.panels, b.multiply(column, steps))
            pack_panel(self.scope, form, column, writer.size(0), steps, target)

    def is_bounded(self) -> Operand:
        """Whether the right operand that is open allows keys to be skipped."""
        writer, tile = self.scope.writer, self.form.tile
        count = writer.size(self.tiles.panels * self.tiles.steps * tile.width)
        return are_bounded(writer.builder, self.panels, count, tile.lanes)

    def multiply(
        self,
        top: Operand,
        bottom: Operand,
        columns: Operand | None = None,
        depth: Operand | None = None,
    ) -> None:
        """Only as far as `columns` and `depth`, where they are given."""
        writer, rows, width = self.scope.writer, self.form.tile.rows, self.form.tile.width
        b, panels = writer.builder, writer.size(self.tiles.panels)
        if columns:
            needed, _ = writer.divide(b.add(columns, width - 1), width)
            panels = b.apply(Code.MINIMUM, needed, panels)

        def first_row(tile: Operand) -> Operand:
            return b.apply(Code.MINIMUM, b.add(top, b.multiply(tile, rows)), bottom)

        count, _ = writer.divide(b.add(b.subtract(bottom, top), rows - 1), rows)
        with b.loop(0, panels) as panel:
            tiles = writer.size(0), count
            self.tiles.multiply(self.scope, panel, tiles, first_row, self.panels, depth)
