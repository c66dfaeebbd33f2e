"""The schedule on a GPU of a map that reads along one loop and writes along another.

A block reads a square tile of each transposed input into shared memory, row by row, and then reads
it from there column by column. So both its loads and its stores are coalesced.
"""

from plait.fusion.space import extent
from plait.ir.sizes import Symbol, at_most, ceil_divide, product
from plait.kernels.gpu.scope import ThreadScope, write_all
from plait.kernels.gpu.teams import bits_for
from plait.kernels.gpu.writer import WARP, GridWriter
from plait.kernels.kernel import Kernel
from plait.kernels.loops.code import Code, Operand
from plait.kernels.refinement import stride
from plait.kernels.schedules.transposing import transposed_reads
from plait.kernels.terms import IndexedExpr, Nest
from plait.records import dataclass

_THREADS = 256
_PITCH = WARP + 1
"""So that a column of a tile lies in as many banks as it has elements."""
_MAX_READS = 4
_SHORT = 7


@dataclass(frozen=True)
class TransposeTiling:
    """The two loops of a tiled transpose, and the reads that go through shared memory."""

    written: Symbol
    read: Symbol
    reads: list[IndexedExpr]


def tiling(nest: Nest) -> TransposeTiling | None:
    long = [loop for loop in nest.rows if not at_most(extent(loop), _SHORT)]
    for written in long:
        if all(stride(write.sizes[0], written) == 1 for write in nest.writes):
            for read in long:
                if 0 < len(reads := transposed_reads(nest, written, read)) <= _MAX_READS:
                    return TransposeTiling(written, read, reads)
    return None


def write_tiles(writer: GridWriter, nest: Nest, plan: TransposeTiling) -> Kernel:
    b, sides = writer.builder, (plan.read, plan.written)
    outer = [loop for loop in nest.rows if loop not in sides]
    shape = [*map(extent, outer), *(ceil_divide(extent(loop), WARP) for loop in sides)]
    tiles, used = {}, 0
    for term in sorted(plan.reads, key=lambda term: -term.dtype.bytes):
        tiles[term] = writer.shared(term.dtype, WARP * _PITCH, used)
        used += WARP * _PITCH * term.dtype.bytes

    def cell(term: IndexedExpr, along_read: Operand, along_written: Operand) -> Operand:
        return b.offset(tiles[term], b.add(b.multiply(along_written, _PITCH), along_read))

    with writer.tasks(_THREADS) as task:
        lane = b.apply(Code.AND, writer.thread, WARP - 1)
        warp = b.apply(Code.SHIFT_RIGHT, writer.thread, bits_for(WARP))
        lines = [b.add(warp, first) for first in range(0, WARP, _THREADS // WARP)]
        *index, top, left = writer.unflatten(task, shape)
        scope = ThreadScope(writer).at(zip(outer, index, strict=True))

        def point(*steps: Operand) -> ThreadScope:
            inner = scope
            for loop, tile, step in zip(sides, (top, left), steps, strict=True):
                position = b.add(b.multiply(tile, WARP), step)
                inner = inner.at([(loop, position)])
                if extent(loop) % WARP != 0:
                    inner = inner.masked(b.less(position, writer.size(extent(loop))))
            return inner

        loaded = [(x, line, point(lane, line).value(x)) for x in tiles for line in lines]
        for term, line, value in loaded:
            b.store(cell(term, lane, line), value)
        b.barrier()
        points = [point(line, lane) for line in lines]
        for inner, line in zip(points, lines, strict=True):
            inner.values.update((term, b.load(cell(term, line, lane))) for term in tiles)
        write_all(points, nest.writes)
        b.barrier()  # before the next task fills the tiles
    return writer.finish("transpose", product(shape), product(map(extent, nest.rows)))
