"""Kernels for scans, scatters and histograms. Only their columns or parts run in parallel."""

from plait.fusion.space import new_index
from plait.ir.graph import Node
from plait.ir.sizes import Size, Symbol, at_most, ceil_divide, maximum, minimum, of_atom
from plait.ir.types import DType
from plait.kernels.elementwise import lower_elementwise
from plait.kernels.kernel import Kernel
from plait.kernels.loops.code import Code, Operand
from plait.kernels.lowering import Lowering
from plait.kernels.scope import Scope
from plait.kernels.terms import IndexedExpr, instructions, walk
from plait.kernels.windows import check_window
from plait.kernels.writer import KernelWriter
from plait.ops.ordering import BinCount
from plait.ops.reductions import Scan
from plait.ops.updates import OUTSIDE, Scatter

_COLUMNS_PER_TASK = 256
_BATCH = 256


def write_scan(writer: KernelWriter, lowering: Lowering, node: Node, op: Scan) -> Kernel:
    b, (x,) = writer.builder, node.inputs
    outer, length, width = x.shape
    block, row, column = map(new_index, ("block", "row", "column"), x.shape)
    element = lowering.term(x, tuple(map(of_atom, (block, row, column))))
    rows, step, zero = writer.size(length), writer.size(width), writer.size(0)
    output = writer.buffers[lowering.places[node.output]]
    strips = ceil_divide(width, _COLUMNS_PER_TASK)

    if width == 1:
        with writer.runs([outer]) as (_, start, stop), b.loop(start, stop) as i:
            scope = Scope(writer).at([(block, i), (column, zero)])
            target = b.offset(output, b.multiply(i, rows))
            total = b.variable(scope.at([(row, zero)]).value(element))
            b.store(target, b.get(total))
            with writer.long_loop(1, rows, length=length, cycles=3) as j:
                value = scope.at([(row, j)]).value(element)
                b.set(total, lower_elementwise(b, op.combiner, (b.get(total), value)))
                b.store(b.offset(target, j), b.get(total))
        return writer.finish("scan", outer * minimum(length, 1), 3 * outer * length)

    with writer.runs([outer, strips]) as ((i,), start, stop):
        columns, lanes = _columns(writer, start, stop, width), b.machine.lanes(x.dtype)
        target = b.offset(output, b.multiply(i, writer.size(length * width)))
        for scope, k in Scope(writer).at([(block, i), (row, zero)]).sweep(column, *columns, lanes):
            b.store(b.offset(target, k), b.splat(scope.value(element), scope.lanes))
        with writer.long_loop(1, rows, length=length, cycles=_row_cycles(width)) as j:
            for scope, k in Scope(writer).at([(block, i), (row, j)]).sweep(column, *columns, lanes):
                place = b.offset(b.offset(target, b.multiply(j, step)), k)
                above = b.load(b.offset(place, b.subtract(0, step)), scope.lanes)
                b.store(place, lower_elementwise(b, op.combiner, (above, scope.value(element))))
    return writer.finish("scan", outer * strips * minimum(length, 1), x.type.elements)


def write_scatter(writer: KernelWriter, lowering: Lowering, node: Node, op: Scatter) -> Kernel:
    """Writes only the updated rows. Every task checks every offset first."""
    b, (x, patch, offsets) = writer.builder, node.inputs
    count, width = patch.shape
    row, column = new_index("row", count), new_index("column", width)
    offset = lowering.term(offsets, (of_atom(row),))
    element = lowering.term(patch, (of_atom(row), of_atom(column)))
    output = writer.buffers[lowering.places[node.output]]
    strips = ceil_divide(width, _COLUMNS_PER_TASK)
    check_offsets(writer, node, row, offset, b.machine.lanes(DType.INT64))
    rows = writer.long_loop(0, writer.size(count), length=count, cycles=_row_cycles(width))
    with writer.runs([strips]) as (_, start, stop), rows as i:
        here = Scope(writer).at([(row, i)])
        target, columns = b.offset(output, here.value(offset)), _columns(writer, start, stop, width)
        for scope, k in here.sweep(column, *columns, b.machine.lanes(x.dtype)):
            value = b.splat(scope.value(element), scope.lanes)
            if op.combiner:
                old = b.load(b.offset(target, k), scope.lanes)
                value = lower_elementwise(b, op.combiner, (old, value))
            b.store(b.offset(target, k), value)
    return writer.finish("scatter", strips * minimum(count, 1), count * (width // 4 + 4))


def write_bin_count(writer: KernelWriter, lowering: Lowering, node: Node, op: BinCount) -> Kernel:
    """A part finds a batch of bins in vectors, and counts them in scratch memory.

    A spare bin takes what is out of range.
    """
    b, (x,) = writer.builder, node.inputs
    (length,), output = x.shape, writer.buffers[lowering.places[node.output]]
    position, run = new_index("position", length), ceil_divide(length, op.parts)
    element, outer = lowering.term(x, (of_atom(position),)), Scope(writer)
    cycles = 2 + sum(map(instructions, walk([element]))) // 8
    counts, batch = writer.allocate(DType.INT64, op.bins + 1), writer.allocate(DType.UINT32, _BATCH)
    with writer.runs([op.parts]) as (_, start, stop), b.loop(start, stop) as part:
        with b.loop(0, op.bins + 1) as n:
            b.store(b.offset(counts, n), writer.size(0))
        first = b.multiply(part, writer.size(run))
        end = b.apply(Code.MINIMUM, b.add(first, writer.size(run)), writer.size(length))
        with writer.long_loop(first, end, _BATCH, length=run, cycles=cycles) as base:
            last = b.apply(Code.MINIMUM, b.add(base, _BATCH), end)
            for scope, i in outer.sweep(position, base, last, b.machine.lanes(DType.INT32)):
                number = b.convert(b.splat(scope.value(element), scope.lanes), DType.UINT32)
                b.store(
                    b.offset(batch, b.subtract(i, base)), b.apply(Code.MINIMUM, number, op.bins)
                )
            with b.loop(0, b.subtract(last, base)) as i:
                place = b.offset(counts, b.convert(b.load(b.offset(batch, i)), DType.INT64))
                b.store(place, b.add(b.load(place), 1))
        with b.loop(0, op.bins) as n:
            b.store(
                b.offset(output, b.add(b.multiply(part, op.bins), n)), b.load(b.offset(counts, n))
            )
    return writer.finish("bin_count", op.parts, cycles * length + 2 * op.parts * op.bins)


def check_offsets(
    writer: KernelWriter, scatter: Node, row: Symbol, offset: IndexedExpr, lanes: int = 1
) -> None:
    """Screens `lanes` offsets at a time, and looks for the culprit only where there is one."""
    b, (x, patch, _) = writer.builder, scatter.inputs
    (count, width), length = patch.shape, writer.size(x.type.elements)

    def fail(position: Operand) -> None:
        writer.fail_out_of_range(scatter.origin, position, length, OUTSIDE)

    def check(start: Operand, stop: Operand) -> None:
        with b.loop(start, stop) as i:
            first = Scope(writer).at([(row, i)]).value(offset)
            check_window(b, first, writer.size(0), writer.size(width - 1), length, fail)

    whole = writer.size(count // lanes * lanes if lanes > 1 else 0)
    if lanes > 1 and not at_most(count, lanes - 1):
        limit = b.convert(writer.size(maximum(x.type.elements - width + 1, 0)), DType.UINT64)
        with b.loop(0, whole, lanes) as i:
            firsts = b.splat(Scope(writer).along(row, i, lanes, None).value(offset), lanes)
            outside = b.apply(Code.LESS_EQUAL, limit, b.convert(firsts, DType.UINT64))
            with b.when(b.any(outside), rarely=True):
                check(i, b.add(i, lanes))
    check(whole, writer.size(count))


def _row_cycles(width: Size) -> Size:
    return minimum(width, _COLUMNS_PER_TASK) + 4


def _columns(
    writer: KernelWriter, start: Operand, stop: Operand, width: Size
) -> tuple[Operand, Operand]:
    if isinstance(width, int) and width <= _COLUMNS_PER_TASK:
        return writer.size(0), writer.size(width)
    b = writer.builder
    end = b.apply(Code.MINIMUM, b.multiply(stop, _COLUMNS_PER_TASK), writer.size(width))
    return b.multiply(start, _COLUMNS_PER_TASK), end
