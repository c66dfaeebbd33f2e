"""Kernels that sort and search. Neither has a branch that depends on a comparison.

Sorting is a merge sort of vectors. A bitonic network sorts the lanes of each, and another merges
two at a time. For a top k, only those that beat the worst one kept so far are
collected, and now and then sorted.
"""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import partial
from typing import TypeAlias

import numpy as np

from plait.fusion.space import new_index
from plait.ir.graph import Node
from plait.ir.sizes import ceil_divide, minimum, of_atom
from plait.ir.types import DType
from plait.kernels.kernel import Kernel
from plait.kernels.loops.builder import Argument, RoutineBuilder, immediate
from plait.kernels.loops.code import INDEX, Code, Operand, Register, Type, Variable
from plait.kernels.lowering import Lowering
from plait.kernels.maths.vec import Vec
from plait.kernels.scope import Scope
from plait.kernels.writer import KernelWriter, may_be_long
from plait.ops.elementwise import MINIMUM
from plait.ops.ordering import SearchSorted, Sort
from plait.ops.reductions import identity
from plait.records import dataclass

_Items: TypeAlias = Sequence[Operand]
"""A vector of keys, and perhaps one of their positions, which break ties."""

_REGISTERS_PER_VECTOR = 4
_MAX_LANES = 32
_LEAST_COLLECTED = 256
_SEARCHES_AT_ONCE = 8
_CYCLES_PER_ITEM = 20


def write_sort(writer: KernelWriter, lowering: Lowering, node: Node, op: Sort) -> Kernel:
    b, (x,) = writer.builder, node.inputs
    rows, length = x.shape
    parts = 1 + op.positions
    lanes = min(_REGISTERS_PER_VECTOR * b.machine.lanes(x.dtype) // parts, _MAX_LANES)
    if isinstance(length, int):
        lanes = min(lanes, max(1 << (length - 1).bit_length(), 2))
    selects = op.count != length
    enough = minimum(length, 2 * op.count + _LEAST_COLLECTED) if selects else length
    half = (ceil_divide(enough, lanes) + 3) * lanes
    arrays = [writer.allocate(x.dtype, 2 * half) for _ in range(parts)]
    loop = partial(writer.long_loop, step=lanes, length=length, cycles=_CYCLES_PER_ITEM)
    is_long = may_be_long(_CYCLES_PER_ITEM * length)
    heap = _Heap(b, loop, is_long, arrays, writer.size(half), lanes, b.variable(writer.size(0)))
    row, column = new_index("row", rows), new_index("column", length)
    element = lowering.term(x, (of_atom(row), of_atom(column)))
    end, count = writer.size(length), writer.size(op.count)

    def items_at(i: Operand, first: Operand) -> _Items:
        scope = Scope(writer).at([(row, i)]).within(column, first, lanes)
        items = [b.splat(scope.value(element), lanes), scope.index(of_atom(column))][:parts]
        return [b.select(scope.mask, v, heap.padding) for v in items] if scope.mask else items

    with writer.runs([rows]) as (_, start, stop), b.loop(start, stop) as i:
        if selects:
            filled, bar = b.variable(writer.size(0)), b.variable(b.extract(heap.padding, 0))
            has_bar = b.variable(immediate(False, Type(DType.BOOL)))
            with loop(0, end) as first:
                heap.collect(items_at(i, first), filled, b.get(bar), b.get(has_bar))
                is_last = b.apply(Code.LESS_EQUAL, end, b.add(first, lanes))
                is_full = b.apply(Code.LESS_EQUAL, writer.size(enough), b.get(filled))
                with b.when(b.apply(Code.OR, is_last, is_full), rarely=True):
                    heap.store(heap.at(b.get(filled)), [heap.padding] * parts)
                    heap.sort(b.get(filled))
                    b.set(filled, count)
                    b.set(bar, heap.load(heap.at(b.subtract(count, 1)), 1)[0])
                    b.set(has_bar, immediate(True, has_bar.type))
        else:
            with loop(0, end) as first:
                heap.store(heap.at(first), items_at(i, first))
            heap.sort(end)
        target = b.offset(writer.buffers[lowering.places[node.output]], b.multiply(i, count))
        for scope, j in Scope(writer).sweep(column, writer.size(0), count, lanes):
            b.store(b.offset(target, j), heap.load(heap.at(j), scope.lanes)[-1])
    cycles = rows * (length + _CYCLES_PER_ITEM * enough) * parts
    return writer.finish("sort", rows * minimum(op.count, 1), cycles)


@dataclass(frozen=True)
class _Heap:
    """The merge sort's double buffer, in scratch. Each pass moves items to the other half."""

    builder: RoutineBuilder
    loop: Callable[[Argument, Argument], AbstractContextManager[Register]]  # a vector at a time
    may_be_long: bool
    arrays: Sequence[Operand]
    half: Operand
    lanes: int
    start: Variable  # of the half that holds them

    @property
    def padding(self) -> Operand:
        dtype = self.arrays[0].type.dtype
        return immediate(identity(MINIMUM, dtype), Type(dtype, self.lanes))

    def at(self, place: Argument) -> Operand:
        return self.builder.add(self.builder.get(self.start), place)

    def load(self, offset: Operand, lanes: int | None = None) -> _Items:
        b = self.builder
        return [b.load(b.offset(array, offset), lanes or self.lanes) for array in self.arrays]

    def store(self, offset: Operand, items: _Items) -> None:
        for array, vector in zip(self.arrays, items, strict=True):
            self.builder.store(self.builder.offset(array, offset), vector)

    def collect(self, items: _Items, filled: Variable, bar: Operand, has_bar: Operand) -> None:
        """Appends the items whose keys are below the bar."""
        b = self.builder
        with b.when(has_bar), b.when(b.any(b.less(items[0], bar)), rarely=True):
            self.store(first := self.at(b.get(filled)), items)
            with b.loop(first, b.add(first, self.lanes)) as offset:
                self.store(self.at(b.get(filled)), item := self.load(offset, 1))
                b.set(filled, b.add(b.get(filled), b.convert(b.less(item[0], bar), DType.INT64)))
        with b.otherwise():
            self.store(self.at(b.get(filled)), items)
            b.set(filled, b.add(b.get(filled), self.lanes))

    def sort(self, count: Operand) -> None:
        """Padding follows the items, up to a whole vector."""
        b, lanes = self.builder, self.lanes
        total = b.apply(Code.AND, b.add(count, lanes - 1), -lanes)
        with self.loop(self.at(0), self.at(total)) as offset:
            items = self.load(offset)
            for size in (2 << level for level in range(lanes.bit_length() - 1)):
                items = _tidied(b, _exchanged(b, items, size - 1), size // 2)
            self.store(offset, items)
        vectors = b.apply(Code.SHIFT_RIGHT, total, lanes.bit_length() - 1)
        with b.loop(0, _halvings(b, vectors)) as level:
            run, source, end = b.apply(Code.SHIFT_LEFT, lanes, level), self.at(0), self.at(total)
            b.set(self.start, target := b.subtract(self.half, source))
            with b.loop(source, end, b.add(run, run)) as first:
                middle = b.apply(Code.MINIMUM, b.add(first, run), end)
                last = b.apply(Code.MINIMUM, b.add(middle, run), end)
                self._merge(first, middle, last, b.subtract(target, source))
                if self.may_be_long:  # a short merge does not poll
                    b.spend(b.multiply(b.subtract(last, first), _CYCLES_PER_ITEM))

    def _merge(self, first: Operand, middle: Operand, end: Operand, shift: Operand) -> None:
        """The greater half of each merge is carried, and meets the vector with the lesser head."""
        b, lanes = self.builder, self.lanes
        carried = [b.variable(vector) for vector in self.load(first)]
        left, right = b.variable(b.add(first, lanes)), b.variable(middle)
        last = b.add(b.subtract(end, lanes), shift)
        with self.loop(b.add(first, shift), last) as target:
            i, j = b.get(left), b.get(right)
            heads = (self.load(offset, 1)[0] for offset in (i, j))
            is_ahead = b.apply(Code.OR, b.apply(Code.LESS_EQUAL, *heads), b.less(end, b.add(j, 1)))
            takes_left = b.apply(Code.AND, b.less(i, middle), is_ahead)
            step = b.multiply(b.convert(takes_left, DType.INT64), lanes)
            b.set(left, b.add(i, step))
            b.set(right, b.subtract(b.add(j, lanes), step))
            fresh = _partners(b, self.load(b.select(takes_left, i, j)), lanes - 1)
            low, high = _ordered(b, list(map(b.get, carried)), fresh)
            self.store(target, _tidied(b, low, lanes))
            for variable, vector in zip(carried, _tidied(b, high, lanes), strict=True):
                b.set(variable, vector)
        self.store(last, list(map(b.get, carried)))


def _partners(b: RoutineBuilder, items: _Items, bits: int) -> _Items:
    return [b.shuffle(v, v, [lane ^ bits for lane in range(v.type.lanes)]) for v in items]


def _ordered(b: RoutineBuilder, x: _Items, y: _Items) -> tuple[_Items, _Items]:
    """The lesser and the greater, lane by lane."""
    is_less = b.less(x[0], y[0])
    if x[1:]:
        is_less = b.select(b.apply(Code.EQUAL, x[0], y[0]), b.less(x[1], y[1]), is_less)
    pairs = list(zip(x, y, strict=True))
    return [b.select(is_less, u, v) for u, v in pairs], [b.select(is_less, v, u) for u, v in pairs]


def _exchanged(b: RoutineBuilder, items: _Items, bits: int) -> _Items:
    """Compare-and-swap of each two lanes whose numbers differ in just `bits`."""
    lanes = items[0].type.lanes
    lower = [lane for lane in range(lanes) if lane < lane ^ bits]
    if lanes * items[0].type.dtype.bytes > b.machine.vector_bytes:
        # Gathering the partners into two halves compares each pair once, not twice.
        lower.sort(key=lambda lane: _register_order(b, items[0], lane))
    upper = [lane ^ bits for lane in lower]
    low, high = _ordered(b, *([b.shuffle(v, v, side) for v in items] for side in (lower, upper)))
    back = np.argsort(lower + upper).tolist()
    if lanes == 2:
        return [b.insert(b.splat(u, 2), v, 1) for u, v in zip(low, high, strict=True)]
    return [b.shuffle(u, v, back) for u, v in zip(low, high, strict=True)]


def _register_order(b: RoutineBuilder, vector: Operand, lane: int) -> tuple[int, int, int]:
    """An order of lanes in which shuffles stay within the 16-byte parts of two registers."""
    width, part = b.machine.lanes(vector.type.dtype), 16 // vector.type.dtype.bytes
    return lane // (2 * width), lane % width // part, lane


def _tidied(b: RoutineBuilder, items: _Items, size: int) -> _Items:
    """A bitonic merge: sorts each run of `size` lanes, which must be bitonic."""
    for level in reversed(range(size.bit_length() - 1)):
        items = _exchanged(b, items, 1 << level)
    return items


def _halvings(b: RoutineBuilder, count: Operand) -> Operand:
    """The ceiling of the binary logarithm, from a float's exponent. Negative below 2."""
    below = b.convert(b.apply(Code.MAXIMUM, b.subtract(count, 1), 0), DType.FLOAT64)
    return b.subtract(b.apply(Code.SHIFT_RIGHT, b.bitcast(below, INDEX), 52), 1022)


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
        with b.loop(0, _halvings(b, b.add(size, 1))):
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
