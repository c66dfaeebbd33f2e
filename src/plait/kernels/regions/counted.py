"""Emits a counted loop that may be vectorised, under a run-time test of independence.

    if the test of independence passes, and there are trips enough:
        groups of trips in vectors, until one gives up
    the trips that are left, or a few of them, as the plain loop

`groups.py` emits the first part, and `sharing.py` runs it all on blocks of the trips.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import TypeAlias, cast

from plait.ir.graph import Node
from plait.ir.sizes import Symbol
from plait.kernels.loops.code import INDEX, Code, Operand
from plait.kernels.loops.flow import FALSE, TRUE
from plait.kernels.regions.frame import StackFrame
from plait.kernels.regions.reducing import Scalars, neutral
from plait.kernels.regions.sizes import Sizes
from plait.kernels.regions.values import Held, Small, bytes_of, in_memory
from plait.records import dataclass
from plait.transforms.loops.accesses import contents_of
from plait.transforms.loops.inequalities import Condition, Junction
from plait.transforms.loops.reductions import CarriedRole
from plait.transforms.loops.schedule import Schedule, ScheduledFor

PlainLoop: TypeAlias = Callable[
    [StackFrame, Mapping[Symbol, Operand], Operand, Sequence[Held], tuple[int, Operand]], list[Held]
]
"""Takes the symbols, the depth, the body's arguments, and the position and limit of the counter."""


@dataclass(frozen=True, eq=False)
class Trips:
    """A scheduled loop, with what it needs from the function in which it is emitted."""

    frame: StackFrame
    node: Node
    plain: PlainLoop
    symbols: Mapping[Symbol, Operand]
    depth: Operand
    arguments: Sequence[Held]  # each carried tensor is pinned
    is_independent: Operand
    logs: Mapping[int, Operand]
    """For a sum that keeps its order, where trip 0 would put its term, if it is not to add it."""

    @property
    def op(self) -> ScheduledFor:
        return cast(ScheduledFor, self.node.op)

    @property
    def schedule(self) -> Schedule:
        return cast(Schedule, self.op.schedule)

    def extent(self, position: int) -> tuple[Operand, Operand]:
        """The memory of a storage, and its bytes."""
        memory = in_memory(self.frame, self.arguments[position])
        dtype = contents_of(self.op.body.parameters[position]).dtype
        return memory.data, bytes_of(self.frame, memory.shape, dtype)

    def holds(self, condition: Condition) -> Operand:
        b = self.frame.builder
        if isinstance(condition, Junction):
            code = Code.AND if condition.needs_all else Code.OR
            return reduce(partial(b.apply, code), map(self.holds, condition.parts))
        if isinstance(condition, bool):
            return TRUE if condition else FALSE
        return Sizes(self.frame, dict(self.symbols)).is_nonnegative(condition)

    def tested(self) -> "Trips":
        """Emits the run-time dependence and alias checks, and gives a copy with their result."""
        b, tests = self.frame.builder, [self.holds(self.schedule.independence)]
        for pair in self.schedule.may_overlap:
            (x, x_bytes), (y, y_bytes) = map(self.extent, pair)
            x, y = b.bitcast(x, INDEX), b.bitcast(y, INDEX)
            is_before = b.apply(Code.LESS_EQUAL, b.add(x, x_bytes), y)
            tests.append(
                b.apply(Code.OR, is_before, b.apply(Code.LESS_EQUAL, b.add(y, y_bytes), x))
            )
        return replace(self, is_independent=b.all_of(tests))

    def write_plainly(self, begin: Operand, end: Operand, scalars: Scalars) -> Scalars:
        if not self.logs:
            return self._write_scalar(begin, end, scalars)
        b = self.frame.builder
        variables = {n: b.variable(value) for n, value in scalars.items() if n not in self.logs}
        ordered = [x for x in self.schedule.reductions if x.role is CarriedRole.ORDERED]
        with b.loop(begin, end) as trip:
            state = {n: b.get(variable) for n, variable in variables.items()}
            state |= {x.position: neutral(x, scalars[x.position]) for x in ordered}
            with self.frame.seldom(not self.schedule.has_inner_loops):
                after = self._write_scalar(trip, b.add(trip, 1), state)
            for n, value in after.items():
                if n in self.logs:
                    b.store(b.offset(self.logs[n], trip), value)
                else:
                    b.set(variables[n], value)
        return {**scalars, **{n: b.get(variable) for n, variable in variables.items()}}

    def _write_scalar(self, begin: Operand, end: Operand, scalars: Scalars) -> Scalars:
        counter = self.schedule.counter.position
        given = {n: Small(value, ()) for n, value in {**scalars, counter: begin}.items()}
        arguments = [given.get(n, held) for n, held in enumerate(self.arguments)]
        results = self.plain(self.frame, self.symbols, self.depth, arguments, (counter, end))
        return {n: cast(Small, results[n]).lanes for n in scalars}
