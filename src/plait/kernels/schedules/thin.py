"""Products of a few rows and a matrix that is read where it lies, as a decoder's cache is.

Packing the matrix would take longer than such a product. If its columns are contiguous, each is a
dot product with the row, and a register of those is summed across lanes at once. Otherwise the row
weighs the matrix's rows.
"""

from plait.fusion.space import extent
from plait.kernels.loops.builder import RoutineBuilder, immediate
from plait.kernels.loops.code import Code, Operand, Type
from plait.kernels.refinement import stride
from plait.kernels.schedules.microkernel import STREAM_BYTES
from plait.kernels.schedules.product_form import Product
from plait.kernels.schedules.products import ProductWriter
from plait.kernels.scope import Scope
from plait.kernels.terms import Read, walk

_LINE_BYTES = 64
_MAX_UNROLLED = 16


def suits_thin(p: Product) -> bool:
    return not p.taps and not p.inside and len(p.depth) == 1


class ThinWriter:
    """Uses the memory and the epilogue of the tiled form of the same product."""

    def __init__(self, tiles: ProductWriter) -> None:
        self._tiles, self._product, self._writer = tiles, tiles.product, tiles.writer
        self._reads = [term for term in walk([tiles.product.right]) if isinstance(term, Read)]
        self._parts = tiles.writer.allocate(tiles.tile.dtype, tiles.tile.lanes**2)

    def multiply(self, scope: Scope, row: Operand) -> None:
        b, p, tile = scope.builder, self._product, self._product.tile
        (k,), columns = p.depth, self._writer.size(extent(p.width))
        by_columns = any(stride(read.sizes[0], k) == 1 for read in self._reads)
        here = scope.at((symbol, row) for symbol in p.rows)
        with b.loop(0, columns, tile.width) as column:
            stop = b.apply(Code.MINIMUM, b.add(column, tile.width), columns)
            lanes = tile.lanes if by_columns else tile.piece
            with b.loop(column, stop, lanes) as first:
                sums = (self._dots if by_columns else self._weighed)(here, first, stop)
                b.store(b.offset(self._tiles.sums, b.subtract(first, column)), sums)
            self._tiles.finish_tile(scope, row, b.add(row, 1), column, self._tiles.sums)

    def _dots(self, scope: Scope, first: Operand, stop: Operand) -> Operand:
        b, p, lanes = scope.builder, self._product, self._product.tile.lanes
        (k,), depth = p.depth, extent(p.depth[0])

        def add(column: Scope, start: Operand) -> None:
            point = column.within(k, start, lanes)
            self._prefetch(column.at([(k, start)]), lanes)
            terms = b.multiply_add(point.value(p.left), point.value(p.right), b.get(total))
            b.set(total, b.select(point.mask, terms, b.get(total)) if point.mask else terms)

        with b.loop(first, b.apply(Code.MINIMUM, b.add(first, lanes), stop)) as number:
            column = scope.at([(p.width, number)])
            total = b.variable(immediate(0, Type(p.tile.dtype, lanes)))
            if isinstance(depth, int) and depth <= _MAX_UNROLLED * lanes:
                for start in range(0, depth, lanes):
                    add(column, self._writer.size(start))
            else:
                with b.loop(0, self._writer.size(depth), lanes) as counter:
                    add(column, counter)
            place = b.multiply(b.subtract(number, first), lanes)
            b.store(b.offset(self._parts, place), b.get(total))
        return _totals(b, [b.load(b.offset(self._parts, n * lanes), lanes) for n in range(lanes)])

    def _weighed(self, scope: Scope, first: Operand, stop: Operand) -> Operand:
        b, p, lanes = scope.builder, self._product, self._product.tile.piece
        total = b.variable(immediate(0, Type(p.tile.dtype, lanes)))
        with b.loop(0, self._writer.size(extent(p.depth[0]))) as k:
            step = scope.at([(p.depth[0], k)])
            self._prefetch(step.at([(p.width, first)]), lanes)
            right = step.within(p.width, first, lanes).value(p.right)
            b.set(total, b.multiply_add(step.value(p.left), right, b.get(total)))
        return b.get(total)

    def _prefetch(self, point: Scope, elements: int) -> None:
        b = point.builder
        for read in self._reads:
            start = b.offset(self._writer.buffers[read.buffer], point.index(read.sizes[0]))
            for byte in range(0, elements * read.dtype.bytes, _LINE_BYTES):
                b.prefetch(b.offset(start, (STREAM_BYTES + byte) // read.dtype.bytes))


def _totals(b: RoutineBuilder, vectors: list[Operand]) -> Operand:
    """Lane `n` of the result is the sum of the lanes of vector `n`."""
    lanes = len(vectors)
    while len(vectors) > 1:
        pairs = zip(vectors[::2], vectors[1::2], strict=True)
        vectors = [
            b.add(*(b.shuffle(x, y, range(odd, 2 * lanes, 2)) for odd in (0, 1))) for x, y in pairs
        ]
    return vectors[0]
