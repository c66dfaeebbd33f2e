"""The tiled schedule of matmul (GEMM) and convolution.

    for batch, block of rows, panel of columns:     # with the tiles of the block: the tasks
        for slab of the sum:                        # a slab of the panel stays in the cache
            for tile of the block:
                microkernel; after the last slab, the epilogue

The sum runs over taps and depth. Depth is the part that is contiguous in the left operand: all of
it for a matrix, the channels for a convolution. A `WeightFormat` says how the panels are stored. A
slab is a K block (kc), and a block of rows is an M block (mc).
"""

from collections.abc import Callable, Iterable
from math import ceil

from plait.fusion.space import extent, new_index
from plait.ir.indexing import flatten
from plait.ir.sizes import Size, ceil_divide, maximum, of_atom, product, substitute
from plait.ir.types import DType
from plait.kernels.kernel import Kernel
from plait.kernels.loops.code import INDEX, Code, Operand, Type
from plait.kernels.machine import Machine
from plait.kernels.refinement import collapse, stride
from plait.kernels.schedules.matmul_form import MatmulForm, find_sums
from plait.kernels.schedules.microkernel import (
    LINE_BYTES,
    TABLE_ROWS,
    prefetch_reach,
    tile_routine,
)
from plait.kernels.schedules.packing import allocate_panels, pack_panel, pieces
from plait.kernels.scope import Scope
from plait.kernels.terms import ReadExpr, WriteExpr, instructions, walk
from plait.kernels.writer import KernelWriter, may_be_long
from plait.records import dataclass

_MAX_TAPS = 64
_ROWS_PER_FETCH = 4


@dataclass(frozen=True)
class ProductSchedule:
    """A matmul's blocking: tiles in a row block (mc), and bytes of a panel in a K block (kc)."""

    block_tiles: int = 24
    slab_bytes: int = 160 << 10
    prefetch_epilogue: bool = True

    def for_strips(self, tiles: int) -> "ProductSchedule":
        """The same sums, for a few rows whose outputs are in the cache."""
        return ProductSchedule(tiles, self.slab_bytes, prefetch_epilogue=False)


def product_schedules(machine: Machine) -> list[ProductSchedule]:
    """The schedules worth trying, the default first."""
    slab = machine.level2_bytes // 6
    return [
        ProductSchedule(24, slab),
        ProductSchedule(8, slab),
        ProductSchedule(64, slab),
        ProductSchedule(24, slab // 2),
        ProductSchedule(24, slab * 2),
        ProductSchedule(24, slab, prefetch_epilogue=False),
    ]


def _even_part(total: Size, most: int, multiple: int = 1) -> int:
    """The size of the fewest near-equal parts of `total` that have about `most` each."""
    if not isinstance(total, int):
        return ceil(most / multiple) * multiple
    return total if total <= most else ceil(total / ceil(total / most) / multiple) * multiple


class MatmulWriter:
    """The matmul driver: the loops around the microkernel, with packing and the epilogue."""

    def __init__(self, writer: KernelWriter, p: MatmulForm, schedule: ProductSchedule) -> None:
        self.writer, self.builder, self.product, self.schedule = writer, writer.builder, p, schedule
        self.tile = tile = p.tile
        self.rows, self.taps = product(map(extent, p.rows)), product(map(extent, p.taps))
        self.depth = product(map(extent, p.depth)) // tile.parts
        self.steps = self.taps * self.depth
        self.panel_words = self.steps // p.format.unit_steps * p.format.unit_words
        self.row, self.tap = new_index("row", self.rows), new_index("tap", self.taps)
        self.panels = ceil_divide(extent(p.width), tile.width)

        self.tiles = ceil_divide(self.rows, tile.rows)
        self.blocks = ceil_divide(self.tiles, schedule.block_tiles)
        self.block_tiles = ceil_divide(self.tiles, maximum(self.blocks, 1))

        # A slab is part of the depth of one tap, or the whole depth of several.
        steps = p.format.slab_steps(schedule.slab_bytes)
        multiple = tile.lanes if p.format.unit_steps == 1 else p.format.unit_steps
        self.slab_depth, self.slab_taps = _even_part(self.depth, steps, multiple), 1
        if self.slab_depth == self.depth and p.taps:
            self.slab_taps = _even_part(self.taps, min(steps // self.slab_depth, _MAX_TAPS))
        self.slabs = [
            maximum(ceil_divide(self.taps, self.slab_taps), 1),
            maximum(ceil_divide(self.depth, self.slab_depth), 1),
        ]

        self.keeps_sums = product(self.slabs) != 1
        kept_tiles = schedule.block_tiles if self.keeps_sums else 1
        self.sums = writer.allocate(tile.dtype, kept_tiles * tile.rows * tile.width)
        self.table = writer.allocate(DType.INT64, self.slab_taps * TABLE_ROWS)
        self.zeros = writer.filled(tile.dtype, self.slab_depth, 0) if p.inside else None
        self.epilogue = p.nest.mapped(self._by_row, (self.row,), p.nest.columns)

    @property
    def cycles(self) -> Size:
        matrices = product(map(extent, self.product.batch))
        extra = sum(map(instructions, self.product.nest.terms))
        # With few rows, the time goes into waiting for the panels.
        rows = maximum(self.rows, _ROWS_PER_FETCH)
        return matrices * rows * self.panels * self.tile.vectors * (self.steps + extra)

    def write(self) -> Kernel:
        b, p, size = self.builder, self.product, self.writer.size
        batch = tuple(map(extent, p.batch))
        shape = [*batch, self.blocks, self.panels, self.block_tiles]
        with self.writer.runs(shape) as ((*index, block, panel), first, last):
            scope = Scope(self.writer).at(zip(p.batch, index, strict=True))
            panels = None
            if p.packed is not None:
                matrix = flatten([*map(of_atom, p.batch)], batch)
                offset = scope.index(matrix * self.panels * self.panel_words)
                panels = b.offset(self._steps_of(p.packed), offset)
            base = b.multiply(block, size(self.block_tiles))
            end = b.apply(Code.MINIMUM, b.add(base, last), size(self.tiles))
            self.multiply(scope, panel, (b.add(base, first), end), self._first_row, panels)
        return self.writer.finish("conv" if p.taps else "matmul", product(shape), self.cycles)

    def multiply(
        self,
        scope: Scope,
        panel: Operand,
        tiles: tuple[Operand, Operand],
        first_row: Callable[[Operand], Operand],
        panels: Operand | None,
        limit: Operand | None = None,
    ) -> None:
        """Finish a range of tiles of one panel. Without `panels`, slabs are packed on the way.

        A sum that has no taps may end early, after `limit` steps.
        """
        b, tile, size = self.builder, self.tile, self.writer.size
        end, slabs = limit or size(self.depth), size(product(self.slabs))
        if limit and self.keeps_sums:
            needed, _ = self.writer.divide(b.add(limit, self.slab_depth - 1), self.slab_depth)
            slabs = b.apply(Code.MAXIMUM, needed, 1)
        column, stored = b.multiply(panel, tile.width), self.product.format.microkernel
        with b.loop(0, slabs) as slab:
            tap_part, depth_part = self.writer.unflatten(slab, self.slabs)
            first_tap = b.multiply(tap_part, self.slab_taps)
            start = b.multiply(depth_part, self.slab_depth)
            taps = b.apply(Code.MINIMUM, b.subtract(size(self.taps), first_tap), self.slab_taps)
            depth = b.apply(Code.MINIMUM, b.subtract(end, start), self.slab_depth)
            steps, before = (
                b.multiply(taps, depth),
                b.multiply_add(first_tap, size(self.depth), start),
            )
            if panels is None:
                weights = expanded = self._slab_memory(scope)
                pack_panel(scope, self.product, column, before, steps, weights)
                ahead, step = weights, size(0)
            else:
                first = b.multiply_add(panel, size(self.panel_words), self._words(before))
                weights = expanded = b.offset(panels, first)
                if self.product.format.direct_rows is not None:
                    expanded = self._slab_memory(scope)
                for expands in self._ways():
                    if expands:
                        b.call(self.product.format.expansion(), weights, steps, expanded)
                # The next slab follows this one in memory. The tiles share the work of fetching it.
                ahead, step = b.offset(weights, self._words(steps)), self._share(tiles)
            ahead = b.bitcast(ahead, Type(DType.UINT8, pointer=True))

            is_last = b.apply(Code.EQUAL, slab, b.subtract(slabs, 1))
            with b.loop(*tiles) as number:
                row, stop = first_row(number), first_row(b.add(number, 1))
                done = b.subtract(number, tiles[0])
                kept = b.multiply(done, tile.rows * tile.width if self.keeps_sums else 0)
                sums = b.offset(self.sums, kept)
                self._fill_table(scope, row, first_tap, taps, start)
                if self.schedule.prefetch_epilogue:
                    with b.when(is_last):
                        self._prefetch_epilogue(scope, row, stop, column)
                fetch = b.offset(ahead, b.multiply(done, b.multiply(steps, step)))
                left = (b.subtract(stop, row), self.table, taps, depth)
                for expands in self._ways():
                    routine = tile_routine(b.machine, tile, True) if expands else stored()
                    b.call(
                        routine, *left, expanded if expands else weights, sums, slab, fetch, step
                    )
                with b.when(is_last):
                    self.finish_tile(scope, row, stop, column, sums)
            if may_be_long(self.panels * self.steps * tile.rows * tile.vectors):
                step_cycles = b.multiply(b.subtract(tiles[1], tiles[0]), tile.rows * tile.vectors)
                b.spend(b.multiply(steps, step_cycles))

    def _ways(self) -> Iterable[bool]:
        """Whether K blocks are expanded to float32. If the rows are unknown, both, in branches."""
        limit = self.product.format.direct_rows
        return [False] if limit is None else self.writer.exceeds(self.rows, limit)

    def _slab_memory(self, scope: Scope) -> Operand:
        return allocate_panels(scope, self.product, self.slab_taps * self.slab_depth)

    def _words(self, steps: Operand) -> Operand:
        """What so many steps of a stored panel take, in elements of the tile's dtype."""
        unit, words = self.product.format.unit_steps, self.product.format.unit_words
        return self.builder.multiply(
            self.writer.divide(steps, unit)[0] if unit > 1 else steps, words
        )

    def _steps_of(self, buffer: int) -> Operand:
        return self.builder.bitcast(self.writer.buffers[buffer], self.sums.type)

    def _share(self, tiles: tuple[Operand, Operand]) -> Operand:
        """The bytes of each row of a panel that fall to one of `tiles`."""
        b, format = self.builder, self.product.format
        row_bytes = ceil(format.unit_words * self.tile.dtype.bytes / format.unit_steps)
        count = b.subtract(tiles[1], tiles[0])
        share, _ = self.writer.divide(b.add(count, row_bytes - 1), count)
        return b.apply(Code.MINIMUM, share, prefetch_reach(b.machine, self.tile))

    def _first_row(self, number: Operand) -> Operand:
        """Rows are dealt evenly, since a tile with few of them runs below the peak."""
        b, size, tiles = self.builder, self.writer.size, maximum(self.tiles, 1)
        longer = b.apply(Code.MINIMUM, number, size(self.rows % tiles))
        return b.add(b.multiply(number, size(self.rows // tiles)), longer)

    def _by_row(self, size: Size) -> Size:
        return collapse(size, self.product.rows, of_atom(self.row))

    def _fill_table(
        self, scope: Scope, row: Operand, first_tap: Operand, taps: Operand, start: Operand
    ) -> None:
        """Fills the indirection table with the address of each tap of each row of a tile."""
        b, p = self.builder, self.product

        def located(size: Size) -> Size:
            size = substitute(size, dict.fromkeys(p.depth, 0))
            return collapse(self._by_row(size), p.taps, of_atom(self.tap))

        with b.loop(0, taps) as tap:
            lanes = scope.at([(self.tap, b.add(first_tap, tap))]).along(
                self.row, row, TABLE_ROWS, None
            )
            base = b.bitcast(b.offset(self._steps_of(p.left.buffer), start), INDEX)
            offsets = lanes.index(located(p.left.sizes[0]) * p.left.dtype.bytes)
            addresses = b.splat(b.add(base, offsets), TABLE_ROWS)
            if self.zeros:
                is_inside = lanes.holds(map(located, p.inside))
                addresses = b.select(is_inside, addresses, b.bitcast(self.zeros, INDEX))
            b.store(b.offset(self.table, b.multiply(tap, TABLE_ROWS)), addresses)

    def _prefetch_epilogue(
        self, scope: Scope, row: Operand, stop: Operand, column: Operand
    ) -> None:
        """Ask for a tile's outputs and residuals now, so that they arrive while it is summed."""
        b, p = self.builder, self.product
        terms = walk(self.epilogue.writes, lambda term: term.unconditional)
        accesses = [term for term in terms if isinstance(term, ReadExpr | WriteExpr)]
        with b.loop(row, stop) as current:
            point = scope.at([(self.row, current), (p.width, column)])
            for term in accesses:
                if stride(term.sizes[0], p.width) == 1 and self.row in term.indices:
                    start = b.offset(self.writer.buffers[term.buffer], point.index(term.sizes[0]))
                    for lane in range(0, self.tile.width, LINE_BYTES // term.dtype.bytes):
                        b.prefetch(b.offset(start, lane))

    def finish_tile(
        self, scope: Scope, row: Operand, stop: Operand, column: Operand, sums: Operand
    ) -> None:
        b, tile, width = self.builder, self.tile, self.product.width
        product_term = find_sums(self.epilogue)
        assert product_term
        with pieces(scope, self.product, column) as first, b.loop(row, stop) as current:
            lanes = scope.at([(self.row, current)]).within(width, first, tile.piece)
            place = b.multiply_add(b.subtract(current, row), tile.width, b.subtract(first, column))
            lanes.values[product_term] = b.load(b.offset(sums, place), tile.piece)
            for write in self.epilogue.writes:
                lanes.write(write)
