"""A merge sort of vectors, with no branch that depends on a comparison.

A bitonic network sorts the lanes of each vector, and another merges two at a time.
"""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import TypeAlias

import numpy as np

from plait.ir.types import DType
from plait.kernels.loops.builder import Argument, RoutineBuilder, immediate
from plait.kernels.loops.code import INDEX, Code, Operand, Register, Type, Variable
from plait.ops.elementwise import MINIMUM
from plait.ops.reductions import identity
from plait.records import dataclass

Items: TypeAlias = Sequence[Operand]
"""A vector of keys, and perhaps one of their positions, which break ties."""

CYCLES_PER_ITEM = 20


@dataclass(frozen=True)
class MergeSort:
    """A merge sort in a double buffer. Each pass moves items to the other half."""

    builder: RoutineBuilder
    loop: Callable[[Argument, Argument], AbstractContextManager[Register]]  # a vector at a time
    may_be_long: bool
    arrays: Sequence[Operand]
    half: Operand  # the sum of the starts of the two halves
    lanes: int
    start: Variable  # of the half that holds them

    @property
    def padding(self) -> Operand:
        dtype = self.arrays[0].type.dtype
        return immediate(identity(MINIMUM, dtype), Type(dtype, self.lanes))

    def at(self, place: Argument) -> Operand:
        return self.builder.add(self.builder.get(self.start), place)

    def load(self, offset: Operand, lanes: int | None = None) -> Items:
        b = self.builder
        return [b.load(b.offset(array, offset), lanes or self.lanes) for array in self.arrays]

    def store(self, offset: Operand, items: Items) -> None:
        for array, vector in zip(self.arrays, items, strict=True):
            self.builder.store(self.builder.offset(array, offset), vector)

    def collect(self, items: Items, filled: Variable, bar: Operand, has_bar: Operand) -> None:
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
        with b.loop(0, halvings(b, vectors)) as level:
            run, source, end = b.apply(Code.SHIFT_LEFT, lanes, level), self.at(0), self.at(total)
            b.set(self.start, target := b.subtract(self.half, source))
            with b.loop(source, end, b.add(run, run)) as first:
                middle = b.apply(Code.MINIMUM, b.add(first, run), end)
                last = b.apply(Code.MINIMUM, b.add(middle, run), end)
                self._merge(first, middle, last, b.subtract(target, source))
                if self.may_be_long:  # a short merge does not poll
                    b.spend(b.multiply(b.subtract(last, first), CYCLES_PER_ITEM))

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


def _partners(b: RoutineBuilder, items: Items, bits: int) -> Items:
    return [b.shuffle(v, v, [lane ^ bits for lane in range(v.type.lanes)]) for v in items]


def _ordered(b: RoutineBuilder, x: Items, y: Items) -> tuple[Items, Items]:
    """The lesser and the greater, lane by lane."""
    is_less = b.less(x[0], y[0])
    if x[1:]:
        is_less = b.select(b.apply(Code.EQUAL, x[0], y[0]), b.less(x[1], y[1]), is_less)
    pairs = list(zip(x, y, strict=True))
    return [b.select(is_less, u, v) for u, v in pairs], [b.select(is_less, v, u) for u, v in pairs]


def _exchanged(b: RoutineBuilder, items: Items, bits: int) -> Items:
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


def _tidied(b: RoutineBuilder, items: Items, size: int) -> Items:
    """A bitonic merge: sorts each run of `size` lanes, which must be bitonic."""
    for level in reversed(range(size.bit_length() - 1)):
        items = _exchanged(b, items, 1 << level)
    return items


def halvings(b: RoutineBuilder, count: Operand) -> Operand:
    """The ceiling of the binary logarithm, from a float's exponent. Negative below 2."""
    below = b.convert(b.apply(Code.MAXIMUM, b.subtract(count, 1), 0), DType.FLOAT64)
    return b.subtract(b.apply(Code.SHIFT_RIGHT, b.bitcast(below, INDEX), 52), 1022)
