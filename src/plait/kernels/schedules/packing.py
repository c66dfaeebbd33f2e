"""Packs a matmul's right operand into the microkernel's panels, where it is not packed already."""

from contextlib import AbstractContextManager, nullcontext
from functools import partial

from plait.fusion.space import extent, new_index
from plait.ir.sizes import Size, of_atom, product
from plait.kernels.loops.builder import immediate
from plait.kernels.loops.code import Code, Operand, Type
from plait.kernels.refinement import collapse, stride
from plait.kernels.schedules.matmul_form import MatmulForm
from plait.kernels.schedules.microkernel import LINE_BYTES
from plait.kernels.schedules.transposing import is_transposed, load_transposed
from plait.kernels.scope import Scope
from plait.kernels.terms import IndexedExpr, Nest, ReadExpr, walk

_ROWS_AHEAD = 16


def allocate_panels(scope: Scope, p: MatmulForm, steps: Size) -> Operand:
    """Room for `steps` rows of panels, and for the whole last block of a transposed copy."""
    return scope.writer.allocate(p.tile.dtype, (steps + p.tile.lanes) * p.tile.width)


def pack_panel(
    scope: Scope, p: MatmulForm, column: Operand, start: Operand, steps: Operand, target: Operand
) -> None:
    """Copy `steps` rows from row `start`, of the panel that begins at `column`."""
    b, width, lanes = scope.builder, p.tile.width, p.tile.lanes
    loops = (*p.taps, *p.depth)
    step = new_index("step", product(map(extent, loops)))
    by_step = partial(collapse, symbols=loops, offset=of_atom(step))
    (source,) = Nest((), (), (p.right,)).mapped(by_step, (), ()).writes
    if not p.taps and any(is_transposed(term, p.width, step) for term in walk([source])):
        with b.loop(0, steps, lanes) as k, b.loop(0, width, lanes) as part:
            corner = b.offset(target, b.add(b.multiply(k, width), part))
            starts = (step, b.add(start, k)), (p.width, b.add(column, part))
            for number, row in enumerate(load_transposed(scope, source, *starts, lanes)):
                b.store(b.offset(corner, number * width), row)
    else:
        with b.loop(0, steps) as k:
            row = b.offset(target, b.multiply(k, width))
            if p.tile.piece != width:  # leftovers could be denormal, and slow to multiply
                b.store(row, immediate(0, Type(p.tile.dtype, width)))
            with pieces(scope, p, column) as first:
                point = scope.at([(step, b.add(start, k))]).within(p.width, first, p.tile.piece)
                value = b.splat(point.value(source), p.tile.piece)
                _prefetch_row(
                    scope.at([(step, b.add(b.add(start, k), _ROWS_AHEAD))]), p, source, first
                )
                b.store(b.offset(row, b.subtract(first, column)), value)


def _prefetch_row(scope: Scope, p: MatmulForm, source: IndexedExpr, column: Operand) -> None:
    """The rows of a wide matrix lie too far apart for the processor to fetch them unasked."""
    if isinstance(source, ReadExpr) and stride(source.sizes[0], p.width) == 1:
        b, offset = scope.builder, scope.at([(p.width, column)]).index(source.sizes[0])
        start = b.offset(scope.writer.buffers[source.buffer], offset)
        for lane in range(0, p.tile.piece + 1, LINE_BYTES // source.dtype.bytes):
            b.prefetch(b.offset(start, lane), level=2)


def pieces(scope: Scope, p: MatmulForm, column: Operand) -> AbstractContextManager[Operand]:
    """Loops over the first columns of the pieces of a panel, up to the operand's edge."""
    b, tile = scope.builder, p.tile
    if tile.piece == tile.width:
        return nullcontext(column)
    stop = b.apply(Code.MINIMUM, b.add(column, tile.width), scope.writer.size(extent(p.width)))
    return b.loop(column, stop, tile.piece)
