"""Kernels that sort and search.

A short row is merge sorted, and a long one goes to the quicksort. For a top k, only the elements
that beat the worst one kept so far are collected, and now and then sorted.
"""

from collections.abc import Sequence
from functools import partial

from plait.fusion.space import new_index
from plait.ir.graph import Node
from plait.ir.sizes import at_most, ceil_divide, minimum, of_atom
from plait.ir.types import DType
from plait.kernels.kernel import Kernel
from plait.kernels.loops.builder import immediate
from plait.kernels.loops.code import Code, Operand, Type
from plait.kernels.lowering import Lowering
from plait.kernels.maths.vec import Vec
from plait.kernels.merge_sort import CYCLES_PER_ITEM, Items, MergeSort, halvings
from plait.kernels.quicksort import argsort, quicksort
from plait.kernels.scope import Scope
from plait.kernels.writer import KernelWriter, may_be_long
from plait.ops.ordering import SearchSorted, Sort

_REGISTERS_PER_VECTOR = 4
_MAX_LANES = 32
_LEAST_COLLECTED = 256
_SEARCHES_AT_ONCE = 8
_SHORT_ROW = 128


def write_sort(writer: KernelWriter, lowering: Lowering, node: Node, op: Sort) -> Kernel:
    b, (x,) = writer.builder, node.inputs
    rows, length = x.shape
    selects = op.count != length
    is_quick = not (selects or at_most(length, _SHORT_ROW))
    parts = 1 + (op.positions and not is_quick)
    lanes = min(_REGISTERS_PER_VECTOR * b.machine.lanes(x.dtype) // parts, _MAX_LANES)
    if isinstance(length, int):
        lanes = min(lanes, max(1 << (length - 1).bit_length(), 2))
    enough = minimum(length, 2 * op.count + _LEAST_COLLECTED) if selects else length
    half = (ceil_divide(enough, lanes) + 3) * lanes
    arrays = [writer.allocate(x.dtype, 2 * half) for _ in range(parts)]
    loop = partial(writer.long_loop, step=lanes, length=length, cycles=CYCLES_PER_ITEM)
    is_long = may_be_long(CYCLES_PER_ITEM * length)
    keys = writer.allocate(x.dtype, half) if is_quick and op.positions else arrays[0]
    merger = MergeSort(
        b, loop, is_long, arrays, writer.size(half), lanes, b.variable(writer.size(0))
    )
    row, column = new_index("row", rows), new_index("column", length)
    element = lowering.term(x, (of_atom(row), of_atom(column)))
    end, count = writer.size(length), writer.size(op.count)

    def items_at(i: Operand, first: Operand) -> Items:
        scope = Scope(writer).at([(row, i)]).within(column, first, lanes)
        items = [b.splat(scope.value(element), lanes), scope.index(of_atom(column))][:parts]
        return [b.select(scope.mask, v, merger.padding) for v in items] if scope.mask else items

    with writer.runs([rows]) as (_, start, stop), b.loop(start, stop) as i:
        target = b.offset(writer.buffers[lowering.places[node.output]], b.multiply(i, count))
        if is_quick:
            with loop(0, end) as first:
                b.store(b.offset(keys, first), items_at(i, first)[0])
            if op.positions:
                argsort(writer, merger, keys, target, length)
            else:
                quicksort(writer, merger, target, writer.size(0), end, length)
        elif selects:
            filled, bar = b.variable(writer.size(0)), b.variable(b.extract(merger.padding, 0))
            has_bar = b.variable(immediate(False, Type(DType.BOOL)))
            with loop(0, end) as first:
                merger.collect(items_at(i, first), filled, b.get(bar), b.get(has_bar))
                is_last = b.apply(Code.LESS_EQUAL, end, b.add(first, lanes))
                is_full = b.apply(Code.LESS_EQUAL, writer.size(enough), b.get(filled))
                with b.when(b.apply(Code.OR, is_last, is_full), rarely=True):
                    merger.store(merger.at(b.get(filled)), [merger.padding] * parts)
                    merger.sort(b.get(filled))
                    b.set(filled, count)
                    b.set(bar, merger.load(merger.at(b.subtract(count, 1)), 1)[0])
                    b.set(has_bar, immediate(True, has_bar.type))
        else:
            with loop(0, end) as first:
                merger.store(merger.at(first), items_at(i, first))
            merger.sort(end)
        if not is_quick:
            for scope, j in Scope(writer).sweep(column, writer.size(0), count, lanes):
                b.store(b.offset(target, j), merger.load(merger.at(j), scope.lanes)[-1])
    cycles = rows * (length + CYCLES_PER_ITEM * enough) * (1 + op.positions)
    return writer.finish("sort", rows * minimum(op.count, 1), cycles)


def write_search(writer: KernelWriter, lowering: Lowering, node: Node, op: SearchSorted) -> Kernel:
    """Binary search. Several searches run in lockstep, so that their loads overlap."""
    b, (ordered, values) = writer.builder, node.inputs
    (length,), (count,) = ordered.shape, values.shape
    probe, which = new_index("probe", length), new_index("which", count)
    element, sought = (
        lowering.term(x, (of_atom(i),)) for x, i in zip(node.inputs, (probe, which), strict=True)
    )
    target, size = writer.buffers[lowering.places[node.output]], writer.size(length)

    def precedes(position: Operand, value: Operand) -> Operand:
        x, y = Vec(b, Scope(writer).at([(probe, position)]).value(element)), Vec(b, value)
        if not x.dtype.is_float:
            return (x <= y if op.right else x < y).operand
        if op.right:
            return ((x <= y) | y.is_nan()).operand
        return (~(x >= y) & x.equals(x)).operand

    def search(places: Sequence[Operand]) -> None:
        wanted = [Scope(writer).at([(which, i)]).value(sought) for i in places]
        found, rest = [b.variable(writer.size(0)) for _ in places], b.variable(size)
        with b.loop(0, halvings(b, b.add(size, 1))):
            left = b.get(rest)
            half = b.apply(Code.SHIFT_RIGHT, left, 1)
            b.set(rest, half)
            for variable, value in zip(found, wanted, strict=True):
                low = b.get(variable)
                is_after = b.convert(precedes(b.add(low, half), value), DType.INT64)
                skipped = b.apply(Code.AND, b.subtract(left, half), b.subtract(0, is_after))
                b.set(variable, b.add(low, skipped))
        for i, variable in zip(places, found, strict=True):
            b.store(b.offset(target, i), b.get(variable))

    with writer.runs([count]) as (_, start, stop):
        if not (isinstance(count, int) and count < _SEARCHES_AT_ONCE):
            whole = b.add(start, b.apply(Code.AND, b.subtract(stop, start), -_SEARCHES_AT_ONCE))
            with b.loop(start, whole, _SEARCHES_AT_ONCE) as first:
                search([b.add(first, n) for n in range(_SEARCHES_AT_ONCE)])
            start = whole
        with b.loop(start, stop) as i:
            search([i])
    return writer.finish("search", count, 40 * count)
