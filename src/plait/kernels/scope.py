"""Emits loop IR for tensor expressions, at one point of a loop nest.

At most one index symbol runs along the lanes of vectors. An expression that depends on it is a
vector, and any other is a scalar. At least one lane is always active, so a scalar access needs no
mask.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import field, replace
from functools import reduce
from typing import Self, cast

from plait.fusion.space import extent
from plait.ir.sizes import (
    Atom,
    Opaque,
    Operator,
    Size,
    Symbol,
    from_term,
    is_nonnegative,
    substitute,
    terms_of,
)
from plait.ir.types import DType
from plait.kernels.elementwise import lower_elementwise
from plait.kernels.loops.builder import RoutineBuilder, immediate
from plait.kernels.loops.code import Code, Operand, Register, Type
from plait.kernels.refinement import stride
from plait.kernels.terms import (
    ApplyExpr,
    Checked,
    ChoiceExpr,
    Combination,
    IndexedExpr,
    Literal,
    Lookup,
    ReadExpr,
    SizeValue,
    WriteExpr,
    is_zero,
    walk,
)
from plait.kernels.writer import KernelWriter
from plait.ops.elementwise import FLOOR_DIVIDE, MODULO, Bitcast, Cast, Elementwise, Select
from plait.records import dataclass


@dataclass(frozen=True)
class Scope:
    """An emission environment: index values, expressions emitted so far, and active lanes."""

    writer: KernelWriter
    registers: dict[Symbol, Operand] = field(default_factory=dict)  # for `vector`, its first lane
    values: dict[IndexedExpr, Operand] = field(default_factory=dict)
    vector: Symbol | None = None
    lanes: int = 1
    mask: Operand | None = None
    zeros: Operand | None = None  # as many as `vector` has points; see `_read_or_zeros`

    @property
    def builder(self) -> RoutineBuilder:
        return self.writer.builder

    def at(self, registers: Iterable[tuple[Symbol, Operand]] = ()) -> Self:
        """The scope of an inner block, in which more symbols have values."""
        return replace(self, registers=self.registers | dict(registers), values=dict(self.values))

    def along(self, symbol: Symbol, first: Operand, lanes: int, mask: Operand | None) -> Self:
        """An inner scope in which `symbol` is vectorised, from `first`."""
        inner = self.at([(symbol, first)])
        return inner if lanes == 1 else replace(inner, vector=symbol, lanes=lanes, mask=mask)

    def within(self, symbol: Symbol, first: Operand, lanes: int) -> Scope:
        """Along `symbol` from `first`, a multiple of `lanes`, and masked where its loop ends."""
        b, length = self.builder, extent(symbol)
        if length % lanes == 0:
            return self.along(symbol, first, lanes, None)
        mask = lanes_below(b, b.subtract(self.writer.size(length), first), lanes)
        return self.along(symbol, first, lanes, mask)

    def sweep(
        self, symbol: Symbol, start: Operand, stop: Operand, lanes: int
    ) -> Iterator[tuple[Scope, Operand]]:
        """Opens a vector loop and then its scalar tail, and yields inside each."""
        b, length = self.builder, extent(symbol)
        if not (isinstance(length, int) and length < lanes):
            whole = b.add(start, b.apply(Code.AND, b.subtract(stop, start), -lanes))
            with b.loop(start, whole, lanes) as first:
                yield self.along(symbol, first, lanes, None), first
            start = whole
        with b.loop(start, stop) as first:
            yield self.at([(symbol, first)]), first

    def hoist(self, roots: Iterable[IndexedExpr]) -> None:
        """LICM: emits now what `roots` need and no inner loop changes."""
        for term in walk(roots, lambda term: () if term in self.values else term.unconditional):
            if term.indices.issubset(self.registers) and not isinstance(term, WriteExpr):
                self.value(term)

    def value(self, term: IndexedExpr) -> Operand:
        """Emits an expression, once. A reduction's value must be in `values` already."""
        if term not in self.values:
            self.values[term] = self._evaluate(term)
        return self.values[term]

    def write(self, term: IndexedExpr) -> None:
        assert isinstance(term, WriteExpr)
        b, (offset, *conditions) = self.builder, term.sizes
        for shared in term.operands[1:]:
            self.value(shared)
        with self._where(self.holds(conditions)) if conditions else nullcontext(self) as scope:
            value = b.splat(scope.value(term.operands[0]), self.lanes)
            pointer, offsets = scope._address(term.buffer, offset)
            if offsets is None:
                b.store(pointer, value, scope.mask)
            else:
                b.scatter(pointer, offsets, value, scope.mask)

    def index(self, size: Size, first_lane: bool = False) -> Operand:
        b = self.builder
        fixed: Size = 0
        parts = []
        for monomial, coefficient in terms_of(size):
            varying = [atom for atom in monomial if _has_index(atom)]
            scale = from_term(tuple(a for a in monomial if not _has_index(a)), coefficient)
            if varying:
                factors = [self._atom(atom, first_lane) for atom in varying]
                scales = [] if scale == 1 else [self.writer.size(scale)]
                parts.append(reduce(b.multiply, sorted(scales + factors, key=_hoisting_order)))
            else:
                fixed += scale
        if fixed != 0 or not parts:
            parts.append(self.writer.size(fixed))
        return reduce(b.add, sorted(parts, key=_hoisting_order))

    def holds(self, conditions: Iterable[Size]) -> Operand:
        """Whether none of `conditions` is negative."""
        b = self.builder
        tests = []
        for condition in conditions:
            step = self._step(condition)
            if step in (1, -1):
                first = self.index(condition, first_lane=True)
                if step == -1:
                    tests.append(lanes_below(b, b.add(first, 1), self.lanes))
                else:
                    tests.append(_negated(b, lanes_below(b, b.subtract(0, first), self.lanes)))
            else:
                tests.append(b.apply(Code.LESS_EQUAL, 0, self.index(condition)))
        return reduce(lambda x, y: b.apply(Code.AND, x, y), sorted(tests, key=_hoisting_order))

    def _evaluate(self, term: IndexedExpr) -> Operand:
        b = self.builder
        match term:
            case ApplyExpr(op=Elementwise() | Select() | Cast() | Bitcast() as op):
                return lower_elementwise(b, op, tuple(map(self.value, term.operands)))
            case Literal():
                return immediate(term.value, Type(term.dtype))
            case SizeValue():
                return self.index(term.sizes[0])
            case ReadExpr():
                pointer, offsets = self._address(term.buffer, term.sizes[0])
                step = self._step(term.sizes[0])
                if isinstance(step, int) and is_shuffled(step, self.lanes):
                    return self._load_strided(pointer, step)
                if offsets is not None:
                    return b.gather(pointer, offsets, self.mask)
                if step == 0:
                    return b.load(pointer)
                return b.load(pointer, self.lanes, self.mask)
            case Combination():
                return self._combine(term)
            case ChoiceExpr():
                return self._read_or_zeros(term) or self._choose(term)
            case Checked():
                return self._check(term)
            case Lookup():
                position, body = term.operands
                return self.at([(term.position, self.value(position))]).value(body)
        raise AssertionError(f"{type(term).__name__} has no value here")

    def _load_strided(self, pointer: Operand, step: int) -> Operand:
        """Loads the whole vectors that cover the lanes' elements, and nothing beyond their ends."""
        b, lanes = self.builder, self.lanes
        low, high = sorted((0, (lanes - 1) * step))
        starts = [min(start, high + 1 - lanes) for start in range(low, high + 1, lanes)]
        pieces = []
        for start in starts:
            owners = [lanes if n % step else n // step for n in range(start, start + lanes)]
            mask = self.mask and b.shuffle(self.mask, immediate(False, self.mask.type), owners)
            pieces.append(b.load(b.offset(pointer, start), lanes, mask))
        places = [(n * step, (n * step - low) // lanes) for n in range(lanes)]
        return pick_lanes(b, pieces, [(piece, at - starts[piece]) for at, piece in places])

    def _read_or_zeros(self, term: ChoiceExpr) -> Operand | None:
        """A padded pixel is the address of some zeros. That choice leaves the loop over lanes."""
        b, (read, fill) = self.builder, term.operands
        if not (self.zeros and self.vector and isinstance(read, ReadExpr) and is_zero(fill)):
            return None
        if self._step(read.sizes[0]) != 1 or any(self._step(size) != 0 for size in term.sizes):
            return None
        start = self.index(substitute(read.sizes[0], {self.vector: 0}))
        pixel = b.offset(self.writer.buffers[read.buffer], start)
        chosen = b.select(self.holds(term.sizes), pixel, b.bitcast(self.zeros, pixel.type))
        return b.load(b.offset(chosen, self.registers[self.vector]), self.lanes, self.mask)

    def _choose(self, term: ChoiceExpr) -> Operand:
        b = self.builder
        if all(isinstance(size, int) for size in term.sizes):  # in a loop that has been unrolled
            return self.value(term.operands[not all(map(is_nonnegative, term.sizes))])
        condition = self.holds(term.sizes)
        lanes = self.lanes if any(map(self._is_vector, term.indices)) else 1
        then, otherwise = term.operands
        fill = self.value(otherwise) if isinstance(otherwise, Literal) else None
        is_load = isinstance(then, ReadExpr) and self._step(then.sizes[0]) not in (0, None)
        if (
            fill and is_load and condition.type.lanes > 1
        ):  # then its mask does all that a branch would
            masked = replace(self.at(), mask=self._active(condition))
            return b.select(condition, masked.value(then), fill)
        result = b.variable(b.splat(fill or immediate(0, Type(term.dtype)), lanes))
        sides = [(then, condition)] + ([] if fill else [(otherwise, _negated(b, condition))])
        for side, chosen in sides:
            with self._where(chosen) as inner:
                value = b.splat(inner.value(side), lanes)
                if chosen.type.lanes > 1:
                    value = b.select(chosen, value, b.get(result))
                b.set(result, value)
        return b.get(result)

    @contextmanager
    def _where(self, condition: Operand) -> Iterator[Scope]:
        """The scope of a branch that is taken if `condition` holds in some active lane."""
        condition = self._active(condition)
        with self.builder.when(self.builder.any(condition)):
            yield replace(self.at(), mask=condition if condition.type.lanes > 1 else self.mask)

    def _combine(self, term: Combination) -> Operand:
        b = self.builder
        (factor, first), *rest = zip(term.factors, map(self.value, term.operands), strict=True)
        total = first if factor == 1 else b.multiply(first, factor)
        for factor, value in rest:
            if abs(factor) == 1:
                total = b.add(total, value) if factor > 0 else b.subtract(total, value)
            else:
                total = b.multiply_add(value, factor, total)
        return total

    def _check(self, term: Checked) -> Operand:
        b = self.builder
        given, length = self.value(term.operands[0]), self.index(term.sizes[0])
        position = b.select(b.less(given, 0), b.add(given, length), given)
        unsigned = (b.convert(x, DType.UINT64) for x in (length, position))
        outside = self._active(b.apply(Code.LESS_EQUAL, *unsigned))
        with b.when(b.any(outside), rarely=True):
            culprit = b.extract(given, given.type.lanes - 1)
            for lane in reversed(range(given.type.lanes - 1)):
                culprit = b.select(b.extract(outside, lane), b.extract(given, lane), culprit)
            self.writer.fail_out_of_range(term.origin, culprit, length)
        return position

    def _active(self, condition: Operand) -> Operand:
        if self.mask is None or condition.type.lanes == 1:
            return condition
        return self.builder.apply(Code.AND, condition, self.mask)

    def _address(self, buffer: int, offset: Size) -> tuple[Operand, Operand | None]:
        """A pointer and, unless the lanes are at it or follow it, each lane's distance from it."""
        b, base = self.builder, self.writer.buffers[buffer]
        step = self._step(offset)
        if step is None:
            return base, self.index(offset)
        pointer = b.offset(base, self.index(offset, first_lane=True))
        if step in (0, 1):
            return pointer, None
        return pointer, b.multiply(_iota(DType.INT64, self.lanes), self.index(step))

    def _step(self, size: Size) -> Size | None:
        """How much `size` grows from lane to lane, or None if that varies."""
        if self.vector is None or isinstance(size, int):
            return 0
        if any(self._is_vector(symbol) for symbol in size.symbols - {self.vector}):
            return None
        return stride(size, self.vector)

    def _is_vector(self, symbol: Symbol) -> bool:
        register = self.registers.get(symbol)
        return symbol == self.vector or (register is not None and register.type.lanes > 1)

    def _atom(self, atom: Atom, first_lane: bool) -> Operand:
        b = self.builder
        if isinstance(atom, Symbol):
            if atom == self.vector and not first_lane:
                return b.add(self.registers[atom], _iota(DType.INT64, self.lanes))
            return self.registers[atom]
        assert isinstance(atom, Opaque)
        left, right = self.index(atom.left, first_lane), self.index(atom.right, first_lane)
        if atom.operator in (Operator.MINIMUM, Operator.MAXIMUM):
            return b.apply(Code[atom.operator.name], left, right)
        is_remainder = atom.operator is Operator.REMAINDER
        if is_nonnegative(atom.left) and is_nonnegative(atom.right):
            return self.writer.divide(left, right)[is_remainder]
        return lower_elementwise(b, MODULO if is_remainder else FLOOR_DIVIDE, (left, right))


def is_shuffled(step: Size | None, lanes: int) -> bool:
    """Whether elements so far apart are loaded as whole vectors, and not a lane at a time."""
    return step in (-1, 2, 3, 4) and lanes >= 2 * abs(cast(int, step))


def pick_lanes(
    builder: RoutineBuilder, vectors: Sequence[Operand], picks: Sequence[tuple[int, int]]
) -> Operand:
    """A shuffle of any number of vectors. Each pick is one of them, and a lane of that."""
    result, lanes = vectors[0], [lane for _, lane in picks]
    for n in range(1, len(vectors)) or [0]:
        order = [
            len(picks) + at if source == n else old
            for (source, at), old in zip(picks, lanes, strict=True)
        ]
        result, lanes = builder.shuffle(result, vectors[n], order), list(range(len(picks)))
    return result


def lanes_below(builder: RoutineBuilder, count: Operand, lanes: int) -> Operand:
    """The mask of the first `count` lanes."""
    clamped = builder.apply(Code.MAXIMUM, builder.apply(Code.MINIMUM, count, lanes), 0)
    return builder.less(_iota(DType.INT32, lanes), builder.convert(clamped, DType.INT32))


def _iota(dtype: DType, lanes: int) -> Operand:
    return immediate(range(lanes), Type(dtype, lanes))


def _negated(builder: RoutineBuilder, condition: Operand) -> Operand:
    return builder.apply(Code.XOR, condition, True)


def _has_index(atom: Atom) -> bool:
    return any(symbol.limit is not None for symbol in atom.symbols)


def _hoisting_order(operand: Operand) -> tuple[int, int]:
    """Combine scalars before vectors, and outer values before inner ones."""
    return operand.type.lanes, operand.depth if isinstance(operand, Register) else 0
