"""Loop versioning and strip-mining, which keep bounds checks and polls off a loop's hot path.

An innermost loop runs in chunks, or stretches, and polls between them. If a counter ends it, a
stretch is a counted loop that LLVM can vectorise, and exists twice:

    repeat:
        count = the trips that are left, up to a limit
        if no check can fail in so many trips:  for count trips: the trip without its checks
        else:                                   for a few trips: the trip as it is
        poll
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

from plait.ir.types import DType
from plait.kernels.loops.builder import immediate, known
from plait.kernels.loops.code import (
    INDEX,
    Block,
    Code,
    ForStatement,
    IfStatement,
    Instruction,
    Invoke,
    Operand,
    Repeat,
    Statement,
    Variable,
    count_statements,
    never_ends,
    statements_in,
)
from plait.kernels.loops.flow import FALSE, TRUE, FlowBuilder
from plait.kernels.regions.frame import StackFrame
from plait.kernels.regions.ranges import Ranges
from plait.records import dataclass

_CYCLES_PER_STRETCH = 1 << 19
_CYCLES_PER_INNER_LOOP = 50
_MAX_COPIED_STATEMENTS = 1500
_MAX_EXITS = 128
"""LLVM's time for a loop grows faster than the square of its exits, and each check is one."""
_MIN_UNCHECKED_TRIPS = 4
_MAX_CHECKED_TRIPS = 64
"""Then it tries again: often only the first trip wraps an index around."""


@dataclass(frozen=True)
class Trip:
    """One iteration: `body` reads `variables` as `before`, and sets them to `after`."""

    body: Block
    variables: Sequence[Variable]
    before: Sequence[Operand]
    after: Sequence[Operand]
    goes_on: Operand

    @cached_property
    def cycles(self) -> int:
        """A rough bound, without what calls and open loops count for themselves."""
        statements = statements_in(self.body)
        return 1 + sum(
            _CYCLES_PER_INNER_LOOP if isinstance(s, ForStatement) else 1 for s in statements
        )


class _Induction(NamedTuple):
    """An induction variable: each trip adds the same `step`."""

    variable: Variable
    before: Operand
    step: Operand


class _Counter(NamedTuple):
    """The loop goes on only while `test` finds that an induction has not passed `limit`."""

    induction: _Induction
    test: Instruction
    limit: Operand
    rises: bool


def write_loop(frame: StackFrame, trip: Trip) -> None:
    """Emits a do-while loop around `trip`."""
    b = frame.builder
    if sum(isinstance(s, IfStatement) and never_ends(s.then) for s in trip.body) > _MAX_EXITS:
        trip = replace(trip, body=tuple(map(_without_exit, trip.body)))
    if _is_innermost(trip.body) and not frame.is_seldom:
        _Stretches(frame, trip).write()
        return
    with b.repeat():
        b.place(trip.body)
        frame.spend(trip.cycles)
        with b.when(b.negate(trip.goes_on)):
            b.leave_repeat()


def _without_exit(statement: Statement) -> Statement:
    """A failure still ends the run. The device is only no longer told so."""
    if not isinstance(statement, IfStatement):
        return statement
    return replace(statement, then=tuple(s for s in statement.then if not never_ends((s,))))


def _is_innermost(block: Block) -> bool:
    """Whether a block has no open loop, and makes no call unless something rare happens."""
    for statement in block:
        if isinstance(statement, Repeat | Invoke):
            return False
        if isinstance(statement, IfStatement):
            if statement.rarely:
                if any(isinstance(inner, Repeat) for inner in statements_in(statement.then)):
                    return False
            elif not _is_innermost(statement.then):
                return False
            if not _is_innermost(statement.otherwise):
                return False
    return True


class _Stretches:
    """Writes the strip-mined, versioned form of an innermost loop."""

    def __init__(self, frame: StackFrame, trip: Trip) -> None:
        self.frame, self.builder, self.trip = frame, frame.builder, trip
        self.ranges = Ranges(frame.builder, trip.body)
        self.inductions = dict(self._find_inductions())
        conditions = list(self._conjuncts(trip.goes_on))
        self.counter = next(filter(None, map(self._as_counter, conditions)), None)
        self.others = [c for c in conditions if not self.counter or c != self.counter.test.result]

    def write(self) -> None:
        b, counter = self.builder, self.counter
        with b.repeat():
            count = self._count()
            is_safe, decided = self._prove_checks(count)
            if decided:
                with b.when(is_safe):
                    self._write_stretch(count, decided)
                with b.otherwise():
                    self._write_stretch(b.apply(Code.MINIMUM, count, _MAX_CHECKED_TRIPS), {})
            else:
                self._write_stretch(count, {})
            if counter:
                with b.when(b.negate(self._is_within(counter))):
                    b.leave_repeat()

    def _write_stretch(self, count: Operand, decided: Mapping[Operand, Operand]) -> None:
        b, trip, renamed = self.builder, self.trip, dict(decided)
        with b.loop(0, count) as done:
            b.replay(trip.body, renamed)
            goes_on = b.all_of(renamed.get(condition, condition) for condition in self.others)
            if goes_on != TRUE:
                with b.when(b.negate(goes_on)):
                    self.frame.spend(b.multiply(b.add(done, 1), trip.cycles))
                    b.leave_repeat()
        self.frame.spend(b.multiply(count, trip.cycles))

    def _is_within(self, counter: _Counter) -> Operand:
        sides = (self.builder.get(counter.induction.variable), counter.limit)
        return self.builder.again(counter.test, sides if counter.rises else sides[::-1])

    def _count(self) -> Operand:
        """At least 1, and no more than the counter allows. It may wrap only in the last trip."""
        b, counter = self.builder, self.counter
        most = immediate(max(_CYCLES_PER_STRETCH // self.trip.cycles, 1), INDEX)
        if not counter:
            return most
        now, step = b.get(counter.induction.variable), counter.induction.step
        low, high = (now, counter.limit) if counter.rises else (counter.limit, now)
        pace = step if counter.rises else _negated(b, step)
        # The distance may need all 64 bits. It is rounded so that each earlier trip stays within.
        distance = b.subtract(b.subtract(high, low), int(counter.test.code is Code.LESS))
        unsigned = (b.convert(x, DType.UINT64) for x in (distance, b.apply(Code.MAXIMUM, pace, 1)))
        more = b.apply(Code.MINIMUM, b.apply(Code.DIVIDE, *unsigned), b.convert(most, DType.UINT64))
        is_regular = b.all_of([b.less(low, high), b.less(0, pace)])
        return b.select(is_regular, b.add(b.convert(more, DType.INT64), 1), 1)

    def _prove_checks(self, count: Operand) -> tuple[Operand, Mapping[Operand, Operand]]:
        """Whether the registers in the mapping have those values in all of `count` trips."""
        b, body = self.builder, self.trip.body
        if not self.counter or count_statements(body) > _MAX_COPIED_STATEMENTS:
            return FALSE, {}
        is_safe = b.variable(FALSE)
        with b.when(b.apply(Code.LESS_EQUAL, _MIN_UNCHECKED_TRIPS, count)):
            ranges = Ranges(b, body)
            for variable, before, step in self.inductions.values():
                ranges.add_induction(before, b.get(variable), step, count)
            for statement in statements_in(body):
                if isinstance(statement, IfStatement) and never_ends(statement.then):
                    ranges.assume(statement.condition, False)
            b.set(is_safe, b.all_of(ranges.guards))
        return b.get(is_safe), ranges.decided

    def _find_inductions(self) -> Iterator[tuple[Operand, _Induction]]:
        trip = self.trip
        for variable, before, after in zip(trip.variables, trip.before, trip.after, strict=True):
            match self.ranges.definition(after) if variable.type == INDEX else None:
                case Instruction(Code.ADD, operands) if before in operands:
                    step = self.ranges.invariant(operands[operands[0] is before])
                case Instruction(Code.SUBTRACT, (first, second)) if first is before:
                    step = self.ranges.invariant(second)
                    step = step and _negated(self.builder, step)
                case _:
                    step = None
            if step:
                yield after, _Induction(variable, before, step)

    def _conjuncts(self, condition: Operand) -> Iterator[Operand]:
        pending = [condition]
        while pending:
            match self.ranges.definition(part := pending.pop()):
                case Instruction(Code.AND, operands):
                    pending += operands
                case _:
                    yield part

    def _as_counter(self, condition: Operand) -> _Counter | None:
        test = self.ranges.definition(condition)
        if test and test.code in (Code.LESS, Code.LESS_EQUAL):
            left, right = test.operands
            for moving, fixed, rises in ((left, right, True), (right, left, False)):
                if moving in self.inductions and (limit := self.ranges.invariant(fixed)):
                    return _Counter(self.inductions[moving], test, limit, rises)
        return None


def _negated(b: FlowBuilder, number: Operand) -> Operand:
    value = known(number)
    return immediate(-value, INDEX) if value and value > -(2**63) else b.subtract(0, number)
