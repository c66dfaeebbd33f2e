"""Dependence analysis: tests whether one trip of a loop can write an element that another uses.

Trip i and a later trip i + d each get their own copy of the inner variables. The loop is
independent if, for each pair of accesses and in both orders, the offsets differ.

    a[i, j] = a[i, j - 1]     the difference is n*d + (j' - j - 1), whose high digit is d
    a[i] /= a[k]              independent before the pivot, which is trip k, and after it
    a[i] = b[i + k]           where a and b overlap: independent if k <= 0 and k >= 0, or k >= n
"""

from collections.abc import Iterator
from functools import partial
from itertools import product, starmap
from typing import NamedTuple

from plait.ir.compound import INTEGER, fresh_symbol
from plait.ir.graph import Node, Value
from plait.ir.sizes import (
    Expr,
    Size,
    Symbol,
    maximum,
    minimum,
    of_atom,
    opaque_atoms,
    split_by,
    split_multiples,
    substitute,
    symbols_of,
)
from plait.ops import elementwise as ops
from plait.ops.control import For
from plait.ops.sizing import RequireSize
from plait.transforms.loops.accesses import Accesses, AccessSite, MemoryAccess, Obstacle
from plait.transforms.loops.forms import MAX_COEFFICIENT, Forms
from plait.transforms.loops.inequalities import (
    Condition,
    Junction,
    Prover,
    Ranges,
    VariableRange,
    all_of,
    any_of,
    bare_symbol,
    value_of,
)
from plait.transforms.loops.overflows import is_needless, overflow_test

_MAX_PAIRS = 200
_MAX_SAMPLED_SYMBOLS = 8
_FEW_TRIPS = 8
_WINDOW_RANK = 1 << 30


class WrittenRange(NamedTuple):
    """If the condition holds, a loop writes only the elements `[low, high)` of a storage."""

    low: Size = 0
    high: Size = 0
    condition: Condition = False


class Dependences:
    """The dependence tests for one loop. Each gives a `Condition`, perhaps for run time."""

    def __init__(self, forms: Forms, loop: Node, accesses: Accesses) -> None:
        self._forms, self._loop, self._accesses = forms, loop, accesses
        self._counter = forms.counters[loop]
        self._proofs: dict[Node, Condition] = {}
        self.pivot: Size | None = None
        """A trip that must come after all earlier ones, and before all later ones."""

    def independence(self, storage: Value) -> Condition:
        """The condition for a storage to carry no dependence. Raises `Obstacle` if unlikely."""
        assert isinstance(self._loop.op, For)
        distinct = {_key(x): x for x in self._accesses.all if x.storage is storage}.values()
        pairs = [
            (write, other)
            for n, write in enumerate(distinct)
            for m, other in enumerate(distinct)
            if write.is_write and (m >= n or not other.is_write)
        ]
        if len(pairs) > _MAX_PAIRS:
            raise Obstacle("has too many accesses to compare")
        conditions = []
        for write, other in pairs:
            if self._loop.op.is_prange and self._is_left_to_user(write, other):
                continue
            condition = self._never_meet_in_any_order(write, other)
            if condition is not True and self.pivot is None:
                self.pivot = self._pivot_of(write, other)
                if self.pivot is not None and self._never_meet_in_any_order(write, other) is True:
                    continue
                self.pivot = None
            if condition is False:
                raise _conflict(write, other)
            conditions.append(condition)
        return all_of(conditions)

    def footprint(self, storage: Value) -> WrittenRange:
        """The range that the loop writes, if each trip writes a row of its own."""
        index, _, start, stop, _ = self._counter
        own = (x for x in self._accesses.all if x.storage is storage and x.is_write)
        writes = list({_key(x): x for x in own}.values())
        offsets = [x.offset for x in writes if x.offset is not None]
        if len(offsets) < len(writes):
            return WrittenRange()
        row, rest = split_by(self._unwrapped(offsets[0])[0], index) or (0, 0)
        inner = self._completed(self._window_ranges(writes[0]), row, rest).keys()
        is_opaque = any(not atom.symbols.isdisjoint(inner) for atom in opaque_atoms(rest))
        if row == 0 or is_opaque or not symbols_of(row).isdisjoint(inner):
            return WrittenRange()
        base = substitute(rest, dict.fromkeys(inner, 0))
        low, high = base + row * start, base + row * stop
        margins = [(x, self._ranges({})) for x in (low, high)] + [
            (margin, self._window_ranges(write))
            for write, offset in zip(writes, offsets, strict=True)
            for margin in (offset - low, high - 1 - offset)
        ]
        return WrittenRange(low, high, all_of(starmap(self._for_plain_indices, margins)))

    def differ_within_trip(self, first: MemoryAccess, second: MemoryAccess) -> Condition:
        return self._likely(self._never_meet(first, second, is_same_trip=True))

    def never_fails(self, place: AccessSite) -> Condition:
        if place.node not in self._proofs:
            ranges = self._ranges(place.ranges)
            margins = self._margins(place.node)
            self._proofs[place.node] = margins is not None and all_of(
                self._for_plain_indices(margin, ranges) for margin in margins
            )
        return self._proofs[place.node]

    def _margins(self, node: Node) -> list[Size] | None:
        """A node that may fail does not if none of these is negative."""
        if isinstance(node.op, RequireSize):
            return self._forms.margins(node.op)
        test, _ = overflow_test(self._forms, node) or (None, ())
        if not test or test.inputs[0].any_type != INTEGER:
            return None
        if is_needless(self._forms, node):
            return []
        a, b = map(self._forms.of, test.inputs)
        result = a + b if test.op == ops.ADD_OVERFLOWS else a * b
        return [2**62 - result, 2**62 + result]

    def _for_plain_indices(self, margin: Size, ranges: Ranges) -> Condition:
        margin, plains = self._unwrapped(margin)
        prover = Prover(self._completed(ranges, margin, *plains))
        return all_of(map(prover.nonnegative, (margin, *plains)))

    # Pairs

    def _pivot_of(self, write: MemoryAccess, other: MemoryAccess) -> Size | None:
        """The trip that writes what all trips read, as in `d[i, j] += d[k, j]`."""
        index = self._counter.symbol
        if write.offset is None or other.offset is None or index in symbols_of(other.offset):
            return None
        slope, rest = split_by(write.offset, index) or (0, 0)
        pivot = split_multiples(other.offset - rest, slope)[0] if slope != 0 else write.offset
        return None if slope == 0 or self._forms.locals_of(pivot, self._loop) else pivot

    def _never_meet_in_any_order(self, write: MemoryAccess, other: MemoryAccess) -> Condition:
        orders = [(write, other)] if other is write else [(write, other), (other, write)]
        return all_of(self._likely(self._never_meet(*pair)) for pair in orders)

    def _never_meet(
        self, early: MemoryAccess, late: MemoryAccess, is_same_trip: bool = False
    ) -> Condition:
        if early.offset is None or late.offset is None:
            return False
        return any_of(self._proofs_for(early, early.offset, late, late.offset, is_same_trip))

    def _proofs_for(
        self, early: MemoryAccess, first: Size, late: MemoryAccess, second: Size, is_same_trip: bool
    ) -> Iterator[Condition]:
        ranges = self._window_ranges(early), self._window_ranges(late)
        yield self._differ(first, second, *ranges, is_same_trip)
        (first, plains), (second, others) = self._unwrapped(first), self._unwrapped(second)
        if plains or others:
            needs = [(x, ranges[0]) for x in plains] + [(x, ranges[1]) for x in others]
            never_wrap = all_of(self._for_plain_indices(*need) for need in needs)
            if never_wrap is not False:
                yield all_of((never_wrap, self._differ(first, second, *ranges, is_same_trip)))

    def _differ(
        self, first: Size, second: Size, early: Ranges, late: Ranges, is_same_trip: bool
    ) -> Condition:
        _, _, start, stop, _ = self._counter
        differ = partial(self._differ_between, first, second, early, late, is_same_trip)
        if (condition := differ(start, stop)) is True or self.pivot is None:
            return condition
        spans = (start, minimum(self.pivot, stop)), (maximum(self.pivot + 1, start), stop)
        return any_of((condition, all_of(starmap(differ, spans))))

    def _differ_between(
        self,
        first: Size,
        second: Size,
        early: Ranges,
        late: Ranges,
        is_same_trip: bool,
        start: Size,
        stop: Size,
    ) -> Condition:
        index = self._counter.symbol
        early = {**early, index: VariableRange(self._forms.order[index], start, stop - 1)}
        ranges, late = self._completed(early, first), self._completed(late, second)
        copies: dict[Symbol, Size] = {
            s: of_atom(Symbol(f"{s.name}'", s.low, s.high)) for s in late if s != index
        }
        renamed = dict(copies)
        if not is_same_trip:
            rank, distance = ranges[index].rank, fresh_symbol(1)
            renamed[index] = of_atom(index) + of_atom(distance)
            ranges[index] = VariableRange(rank, start, stop - 2)
            ranges[distance] = VariableRange(rank + 0.25, 1, stop - 1 - of_atom(index))
        for symbol, copy in copies.items():
            rank, *ends = late[symbol]
            low, high = (end if end is None else substitute(end, renamed) for end in ends)
            ranges[bare_symbol(copy) or symbol] = VariableRange(rank + 0.5, low, high)
        return Prover(ranges).nonzero(substitute(second, renamed) - first)

    def _ranges(self, inner: Ranges) -> dict[Symbol, VariableRange]:
        index, _, start, stop, _ = self._counter
        return {**inner, index: VariableRange(self._forms.order[index], start, stop - 1)}

    def _window_ranges(self, access: MemoryAccess) -> Ranges:
        ranges = self._ranges(access.place.ranges)
        for axis, (position, size) in enumerate(zip(access.window, access.shape, strict=True)):
            if symbol := bare_symbol(position):
                ranges[symbol] = VariableRange(_WINDOW_RANK + axis, 0, size - 1)
        return ranges

    def _completed(self, known: Ranges, *sizes: Size) -> dict[Symbol, VariableRange]:
        """A range for the counter and each variable on which the sizes depend, and for no other."""
        ranges: dict[Symbol, VariableRange] = {}
        pending = [self._counter.symbol, *(s for size in sizes for s in symbols_of(size))]
        while pending:
            symbol = pending.pop()
            if symbol in ranges or not (
                symbol in known or self._forms.is_local(symbol, self._loop)
            ):
                continue
            own = (int(x) if abs(x) <= MAX_COEFFICIENT else None for x in (symbol.low, symbol.high))
            rank, *ends = known.get(symbol) or (self._forms.order[symbol], None, None)
            low, high = (b if a is None else a for a, b in zip(ends, own, strict=True))
            ranges[symbol] = VariableRange(rank, low, high)
            pending += (s for end in (low, high) if end is not None for s in symbols_of(end))
        return ranges

    def _unwrapped(self, size: Size) -> tuple[Size, list[Size]]:
        """The size if no index in it wraps around, and those indices."""
        plains: list[Size] = []
        forms, wraps = self._forms, self._forms.wraps
        while found := {s: wraps[s].plain for s in forms.locals_of(size, self._loop) if s in wraps}:
            plains += found.values()
            size = substitute(size, found)
        return size, plains

    # Judgement

    def _is_left_to_user(self, write: MemoryAccess, other: MemoryAccess) -> bool:
        """Whether `prange` decides for a pair. It does not where the analysis can.

        Nor does it for an update at an index that is loaded. That is most often a histogram.
        """
        is_update = not other.is_write and other.offset == write.offset
        if is_update and (write.offset is None or self._loaded(self._unwrapped(write.offset)[0])):
            return False
        if write.offset is not None and not self._forms.locals_of(write.offset, self._loop):
            return False
        return self._is_irregular(write) or self._is_irregular(other)

    def _loaded(self, size: Size) -> list[Symbol]:
        return list(filter(self._forms.is_loaded, self._forms.locals_of(size, self._loop)))

    def _is_irregular(self, access: MemoryAccess) -> bool:
        if access.offset is None:
            return True
        offset = self._unwrapped(access.offset)[0]
        ranges = self._completed(self._window_ranges(access), offset)
        is_opaque = any(not atom.symbols.isdisjoint(ranges) for atom in opaque_atoms(offset))
        variables = (symbol for symbol in ranges if symbol in self._forms.order)
        return is_opaque or any(self._loaded(of_atom(symbol)) for symbol in variables)

    def _likely(self, condition: Condition) -> Condition:
        """Without the parts that hold only if some loop has next to no trips."""
        if isinstance(condition, Junction):
            return (all_of if condition.needs_all else any_of)(map(self._likely, condition.parts))
        return condition if isinstance(condition, bool) or self._can_hold(condition) else False

    def _can_hold(self, margin: Expr) -> bool:
        trips = self._counter.trips
        symbols = list(margin.symbols | symbols_of(trips))
        if len(symbols) > _MAX_SAMPLED_SYMBOLS:
            return True
        ends = (end for x in self._forms.counters.values() for end in (x.start, x.stop))
        lengths = {symbol for end in ends for symbol in symbols_of(end)}
        choices = [
            {int(min(max(x, s.low), s.high)) for x in ((40, 3000) if s in lengths else (0, 10**8))}
            for s in symbols
        ]
        samples = (dict(zip(symbols, values, strict=True)) for values in product(*choices))
        fewest = 0 if isinstance(trips, int) else _FEW_TRIPS
        return any(value_of(margin, x) >= 0 and value_of(trips, x) >= fewest for x in samples)


def _key(access: MemoryAccess) -> tuple[object, ...]:
    """Equal for accesses that are the same to the test."""
    ranges = access.place.ranges
    return access.storage, access.is_write, access.offset, access.shape, *ranges.items()


def _conflict(write: MemoryAccess, other: MemoryAccess) -> Obstacle:
    there = other.place.node.origin
    if other is write:
        return Obstacle("may write one element in two trips", there)
    here = f" at {origin}" if (origin := write.place.node.origin).text else ""
    verb = "writes" if other.is_write else "reads"
    return Obstacle(f"may write an element{here} that another trip {verb}", there)


def may_overlap(accesses: Accesses) -> list[tuple[Value, Value]]:
    """The pairs of refs that must be different memory. Only the running program knows."""
    refs = list(dict.fromkeys(x.storage for x in accesses.all if not x.storage.is_tensor))
    written = accesses.written
    return [(a, b) for n, a in enumerate(refs) for b in refs[:n] if a in written or b in written]
