"""GEMV-like matmuls: a few rows times an unpacked matrix, such as a KV cache.

Packing the matrix would take longer than the matmul. If its columns are contiguous, each is a dot
product with the row, and a register of those is summed across lanes at once. Otherwise the result
is a weighted sum of the matrix's rows. Successive matmuls that share their matrix, as the heads of
grouped-query attention do, are done together, so that it is read once.
"""

from collections.abc import Callable, Sequence
from math import gcd

from plait.fusion.space import extent
from plait.ir.sizes import substitute
from plait.kernels.loops.builder import RoutineBuilder, immediate
from plait.kernels.loops.code import Code, Operand, Type
from plait.kernels.refinement import stride
from plait.kernels.schedules.matmul import MatmulWriter
from plait.kernels.schedules.matmul_form import MatmulForm
from plait.kernels.schedules.microkernel import LINE_BYTES, STREAM_BYTES
from plait.kernels.scope import Scope
from plait.kernels.terms import ReadExpr, walk

MAX_GROUP = 8

_MAX_UNROLLED = 32
_MAX_HEADS = 256
_SPARE_REGISTERS = 2


def suits_thin(p: MatmulForm) -> bool:
    return not p.taps and not p.inside and len(p.depth) == 1


def group_size(*products: MatmulForm) -> int:
    """How many successive matrices of each batch share their right operand."""
    common = gcd(*map(_sharing, products))
    return max(n for n in range(1, MAX_GROUP + 1) if common % n == 0)


def _sharing(p: MatmulForm) -> int:
    if not p.batch or not isinstance(heads := extent(p.batch[-1]), int) or heads > _MAX_HEADS:
        return 1
    sizes = [size for term in walk([p.right]) for size in term.sizes]
    places = [[substitute(size, {p.batch[-1]: n}) for size in sizes] for n in range(heads)]
    return gcd(heads, *(n for n in range(1, heads) if places[n] != places[n - 1]))


class ThinWriter:
    """Writes a group of thin matmuls. It borrows the epilogue of their `MatmulWriter`."""

    def __init__(self, tiles: MatmulWriter, group: int) -> None:
        self._tiles, self._product, self._writer = tiles, tiles.product, tiles.writer
        self._group, tile = group, tiles.tile
        self._reads = [term for term in walk([tiles.product.right]) if isinstance(term, ReadExpr)]
        self._parts = tiles.writer.allocate(tile.dtype, group * tile.lanes**2)
        self._sums = tiles.writer.allocate(tile.dtype, group * tile.width)

    def multiply(self, scope_of: Callable[[Operand], Scope], row: Operand) -> None:
        """One row of each matmul of a group. `scope_of` takes a matmul's number in it."""
        b, p, tile, size = (
            self._writer.builder,
            self._product,
            self._product.tile,
            self._writer.size,
        )
        (k,), columns = p.depth, size(extent(p.width))
        by_columns = any(stride(read.sizes[0], k) == 1 for read in self._reads)
        lanes = tile.lanes if by_columns else self._widest()
        scopes = [scope_of(size(n)).at((x, row) for x in p.rows) for n in range(self._group)]
        with b.loop(0, columns, tile.width) as column:
            stop = b.apply(Code.MINIMUM, b.add(column, tile.width), columns)
            with b.loop(column, stop, lanes) as first:
                target = b.offset(self._sums, b.subtract(first, column))
                (self._dots if by_columns else self._weighed)(scopes, first, target)
            with b.loop(0, self._group) as number:
                sums = b.offset(self._sums, b.multiply(number, tile.width))
                self._tiles.finish_tile(scope_of(number), row, b.add(row, 1), column, sums)

    def _widest(self) -> int:
        """The most lanes for which the group's sums and the matrix's row stay in registers."""
        tile, registers = self._product.tile, self._writer.builder.machine.vector_registers
        fitting = max((registers - _SPARE_REGISTERS) // (self._group + 1), 1)
        return min(tile.piece, tile.lanes << fitting.bit_length() - 1)

    def _dots(self, scopes: Sequence[Scope], first: Operand, target: Operand) -> None:
        b, p, tile, size = (
            self._writer.builder,
            self._product,
            self._product.tile,
            self._writer.size,
        )
        (k,), depth, lanes = p.depth, extent(p.depth[0]), tile.lanes

        def add(column: Scope, start: Operand) -> None:
            self._prefetch(column.at([(k, start)]), lanes)
            right = (point := column.within(k, start, lanes)).value(p.right)
            for scope, total in zip(scopes, totals, strict=True):
                left = scope.within(k, start, lanes).value(p.left)
                terms = b.multiply_add(left, right, b.get(total))
                b.set(total, b.select(point.mask, terms, b.get(total)) if point.mask else terms)

        stop = b.apply(Code.MINIMUM, b.add(first, lanes), size(extent(p.width)))
        with b.loop(first, stop) as number:
            column = scopes[0].at([(p.width, number)])
            totals = [b.variable(immediate(0, Type(tile.dtype, lanes))) for _ in scopes]
            if isinstance(depth, int) and depth * self._group <= _MAX_UNROLLED * lanes:
                for start in range(0, depth, lanes):
                    add(column, size(start))
            else:
                with b.loop(0, size(depth), lanes) as counter:
                    add(column, counter)
            place = b.offset(self._parts, b.multiply(b.subtract(number, first), lanes))
            for n, total in enumerate(totals):
                b.store(b.offset(place, n * lanes**2), b.get(total))
        with b.loop(0, self._group) as member:
            parts = b.offset(self._parts, b.multiply(member, lanes**2))
            vectors = [b.load(b.offset(parts, n * lanes), lanes) for n in range(lanes)]
            b.store(b.offset(target, b.multiply(member, tile.width)), _totals(b, vectors))

    def _weighed(self, scopes: Sequence[Scope], first: Operand, target: Operand) -> None:
        b, p, lanes = self._writer.builder, self._product, self._widest()
        totals = [b.variable(immediate(0, Type(p.tile.dtype, lanes))) for _ in scopes]
        with b.loop(0, self._writer.size(extent(p.depth[0]))) as k:
            steps = [scope.at([(p.depth[0], k)]) for scope in scopes]
            self._prefetch(steps[0].at([(p.width, first)]), lanes)
            right = steps[0].within(p.width, first, lanes).value(p.right)
            for step, total in zip(steps, totals, strict=True):
                b.set(total, b.multiply_add(step.value(p.left), right, b.get(total)))
        for n, total in enumerate(totals):
            b.store(b.offset(target, n * p.tile.width), b.get(total))

    def _prefetch(self, point: Scope, elements: int) -> None:
        b = point.builder
        for read in self._reads:
            start = b.offset(self._writer.buffers[read.buffer], point.index(read.sizes[0]))
            for byte in range(0, elements * read.dtype.bytes, LINE_BYTES):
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
