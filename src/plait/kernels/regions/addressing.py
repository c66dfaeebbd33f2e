"""Index arithmetic, loads and stores for one group of trips of a vectorised loop.

An offset that is linear in the lane is worked out for lane 0 alone. One that wraps around or is
clamped is taken not to be, if a scalar test of the outer lanes agrees, and else goes lane by lane.
A mask of None stands for all lanes.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TypeAlias, cast

import numpy as np

from plait.ir.sizes import Size, Symbol, of_atom
from plait.ir.types import DType
from plait.kernels.loops.builder import immediate
from plait.kernels.loops.code import Code, Operand, Type
from plait.kernels.regions.counted import Trips
from plait.kernels.regions.sizes import Sizes
from plait.kernels.regions.values import typed
from plait.transforms.loops.lanes import LanePlan
from plait.transforms.loops.lines import Line

Mask: TypeAlias = Operand | None
_GENTLE_SLOPE = 2**20
"""Up to here, what holds in the outer lanes holds between them even if sums wrap around."""


class Group:
    """One vector iteration: a group of consecutive trips from `first`."""

    def __init__(self, trips: Trips, plan: LanePlan, first: Operand, repeated: Operand) -> None:
        """The first `repeated` lanes make trips that have been made before."""
        self.frame, self.builder = trips.frame, trips.frame.builder
        self.plan, self.lanes, self.first, self.repeated = plan, plan.lanes, first, repeated
        self.numbers = immediate(np.arange(plan.lanes), Type(DType.INT64, plan.lanes))
        self.is_fresh = self.builder.apply(Code.LESS_EQUAL, repeated, self.numbers)
        self.sizes = Sizes(self.frame, dict(trips.symbols))
        self._firsts = Sizes(self.frame, dict(trips.symbols))

    def bind(self, symbol: Symbol, value: Operand) -> None:
        self.sizes.symbols[symbol] = value
        is_index = symbol == self.plan.counter.symbol
        self._firsts.symbols[symbol] = self.first if is_index else self.builder.extract(value, 0)

    def within(self, mask: Mask, condition: Operand) -> Operand:
        return condition if mask is None else self.builder.apply(Code.AND, mask, condition)

    def spill(self, vector: Operand) -> Operand:
        b, type = self.builder, vector.type
        memory = typed(self.frame, b.local(type.lanes * type.dtype.bytes), type.dtype)
        b.store(memory, vector)
        return memory

    # Tests

    @contextmanager
    def when_negative(self, margins: Sequence[Size], mask: Mask) -> Iterator[None]:
        """Opens a branch that is taken if a margin is negative in an active lane."""
        b, lines = self.builder, [self.plan.lines.line(margin) for margin in margins]
        plain = [x for line in lines if line for x in (line.size, *line.margins)]
        is_fine = self._is_fine_at_ends(plain) if all(lines) else None
        if is_fine is None:
            with b.when(
                b.any(self.within(mask, self._is_negative(self.sizes, margins))), rarely=True
            ):
                yield
            return
        with b.when(b.negate(is_fine), rarely=True):
            if any(line and line.margins for line in lines):
                is_found = b.variable(b.less(0, 0))
                with self._lane_by_lane(mask) as (_, sizes):
                    b.set(is_found, b.any_of([b.get(is_found), self._is_negative(sizes, margins)]))
                is_negative = b.get(is_found)
            else:
                is_negative = b.any(self.within(mask, self._is_negative(self.sizes, margins)))
            with b.when(is_negative, rarely=True):
                yield

    def _is_negative(self, sizes: Sizes, margins: Sequence[Size]) -> Operand:
        return self.builder.any_of(self.builder.less(sizes.wrapped(x), 0) for x in margins)

    def _is_fine_at_ends(self, margins: Sequence[Size]) -> Operand | None:
        """Whether no linear margin is negative, unless its slope is too steep to tell."""
        b, ends = self.builder, list[Operand]()
        for margin in dict.fromkeys(margins):
            slope = cast(Line, self.plan.lines.line(margin)).slope
            if not isinstance(slope, int) or abs(slope) > _GENTLE_SLOPE:
                return None
            first = self._firsts.wrapped(margin)
            ends += (first, b.add(first, slope * (self.lanes - 1))) if slope else (first,)
        return b.apply(Code.LESS_EQUAL, 0, b.any_of(ends))

    @contextmanager
    def _lane_by_lane(self, mask: Mask) -> Iterator[tuple[Operand, Sizes]]:
        """For sizes that have a `Line`."""
        b, plan = self.builder, self.plan
        flags = self.spill(b.splat(b.less(0, 1) if mask is None else mask, self.lanes))
        with b.loop(0, self.lanes) as lane, b.when(b.load(b.offset(flags, lane))):
            sizes = Sizes(self.frame, _AtLane(self._firsts, plan, lane))
            yield lane, sizes

    # Memory

    def load(self, memory: Operand, offset: Size, mask: Mask) -> Operand:
        b, line = self.builder, self.plan.lines.line(offset)
        if not self.plan.lines.varies(offset):
            return b.load(b.offset(memory, self.sizes.wrapped(offset)))
        if line and line.is_near and mask is None:
            return self._load_near(
                b.offset(memory, self._firsts.wrapped(offset)), cast(int, line.slope)
            )
        if not line or (is_adjacent := self._is_adjacent(line)) is None:
            return b.gather(*self._scattered(memory, offset, line), mask)

        def load_adjacent() -> Operand:
            start = self._start(memory, line)
            return self._turned(b.load(start, self.lanes, mask and self._turned(mask, line)), line)

        if not line.margins:
            return load_adjacent()
        result = b.declare(type := Type(memory.type.dtype, self.lanes))
        with b.when(b.negate(is_adjacent), rarely=True):
            elements = self.spill(immediate(0, type))
            with self._lane_by_lane(mask) as (lane, sizes):
                b.store(b.offset(elements, lane), b.load(b.offset(memory, sizes.wrapped(offset))))
            b.set(result, b.load(elements, self.lanes))
        with b.otherwise():
            b.set(result, load_adjacent())
        return b.get(result)

    def store(self, memory: Operand, offset: Size, value: Operand, mask: Mask) -> None:
        b, line, value = (
            self.builder,
            self.plan.lines.line(offset),
            self.builder.splat(value, self.lanes),
        )
        if not line or (is_adjacent := self._is_adjacent(line)) is None:
            b.scatter(
                *self._scattered(memory, offset, line), value, self.within(mask, self.is_fresh)
            )
        elif not line.margins:
            self.store_adjacent(self._start(memory, line), value, mask, line)
        else:
            with b.when(b.negate(is_adjacent), rarely=True):
                elements = self.spill(value)
                with self._lane_by_lane(self.within(mask, self.is_fresh)) as (lane, sizes):
                    b.store(
                        b.offset(memory, sizes.wrapped(offset)), b.load(b.offset(elements, lane))
                    )
            with b.otherwise():
                self.store_adjacent(self._start(memory, line), value, mask, line)

    def store_adjacent(
        self, start: Operand, value: Operand, mask: Mask, line: Line | None = None
    ) -> None:
        """A masked store is slow on some processors, so it is made only if a lane is left out."""
        b, value = self.builder, self._turned(value, line)
        wanted = self.within(mask, self.is_fresh)
        is_partial = b.less(0, self.repeated) if mask is None else b.any(b.negate(wanted))
        if mask is not None and b.machine.vector_bytes >= 64:
            b.store(start, value, self._turned(wanted, line))
            return
        with b.when(is_partial, rarely=mask is None):
            b.store(start, value, self._turned(wanted, line))
        with b.otherwise():
            b.store(start, value)

    def _load_near(self, start: Operand, stride: int) -> Operand:
        """Each run of whole registers gives its lanes. The last is moved back to end with them."""
        b, dtype = self.builder, start.type.dtype
        width = min(self.lanes, b.machine.lanes(dtype))
        parts = []
        for first in range(0, self.lanes, width):
            wanted, part = [(first + lane) * stride for lane in range(width)], None
            for begin in range(wanted[0], wanted[-1] + 1, width):
                begin = min(begin, wanted[-1] + 1 - width)
                run = b.load(b.offset(start, begin), width)
                picks = [
                    width + x - begin if 0 <= x - begin < width else n for n, x in enumerate(wanted)
                ]
                part = b.shuffle(part or run, run, picks)
            parts.append(cast(Operand, part))
        while len(parts) > 1:
            pairs = zip(parts[::2], parts[1::2], strict=True)
            parts = [b.shuffle(x, y, range(2 * x.type.lanes)) for x, y in pairs]
        return parts[0]

    def _is_adjacent(self, line: Line) -> Operand | None:
        """Whether the lanes' elements are neighbours. None if they never are."""
        if line.slope not in (1, -1):
            return None
        return self._is_fine_at_ends(line.margins or (0,))

    def _start(self, memory: Operand, line: Line) -> Operand:
        lowest = line.size - (self.lanes - 1) * (line.slope == -1)
        return self.builder.offset(memory, self._firsts.wrapped(lowest))

    def _turned(self, vector: Operand, line: Line | None) -> Operand:
        vector, backward = self.builder.splat(vector, self.lanes), range(self.lanes - 1, -1, -1)
        return (
            self.builder.shuffle(vector, vector, backward) if line and line.slope == -1 else vector
        )

    def _scattered(
        self, memory: Operand, offset: Size, line: Line | None
    ) -> tuple[Operand, Operand]:
        b = self.builder
        if not line or line.margins:
            return memory, b.splat(self.sizes.wrapped(offset), self.lanes)
        steps = b.multiply(self.numbers, self._firsts.wrapped(line.slope))
        return b.offset(memory, self._firsts.wrapped(offset)), steps


class _AtLane(dict[Symbol, Operand]):
    """The symbols as scalars, in one lane."""

    def __init__(self, firsts: Sizes, plan: LanePlan, lane: Operand) -> None:
        self._firsts, self._plan, self._lane = firsts, plan, lane

    def __missing__(self, symbol: Symbol) -> Operand:
        b, plan, first = self._firsts.frame.builder, self._plan, self._firsts.symbols[symbol]
        if symbol in plan.lines.slopes:
            return b.add(
                first, b.multiply(self._lane, self._firsts.wrapped(plan.lines.slopes[symbol]))
            )
        if not plan.lines.varies(of_atom(symbol)):
            return first
        plain, wrapped = map(Sizes(self._firsts.frame, self).wrapped, plan.forms.wraps[symbol])
        return b.select(b.less(plain, 0), wrapped, plain)
