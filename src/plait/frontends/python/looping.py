"""Rolled loops: traces a loop's body until the abstract types of its state reach a fixed point.

    s = 0                       first attempt:   s is an int, and ends as a float64
    for x in a: s += x          second attempt:  s is one of the two, and ends as a float64

An iteration is peeled off where that leaves simpler types for the rest. A short loop of known
length is unrolled if its body must know something that changes, such as an axis.
"""

import operator
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from functools import partial, reduce

from plait.errors import CompileError
from plait.frontends.python import copies
from plait.frontends.python.abstract_types import PathState
from plait.frontends.python.block_arguments import BlockArguments, LoopArguments, Parts, Visibility
from plait.frontends.python.branching import (
    DISPATCHES,
    Truth,
    attempt,
    choose,
    goes_on,
    narrowed,
    proceed,
    resume,
    without,
)
from plait.frontends.python.joins import (
    Aliased,
    JoinKind,
    PathJoin,
    StateLayout,
    flattened,
    kind_of,
    restore,
)
from plait.frontends.python.objects import (
    INNERMOST,
    Sentinel,
    TaggedUnion,
    flag,
    is_array,
    is_number,
    require_changeable,
    type_of,
)
from plait.frontends.traced.trace import RUNS_ONCE, Slot, Trace, Unreachable
from plait.frontends.traced.values import Abstract, Dynamic, Scalar
from plait.ir.assumptions import Undecidable
from plait.ir.compound import TOKEN
from plait.ir.graph import Control, Graph, Value
from plait.ir.nesting import Region, close
from plait.ir.sizes import Symbol
from plait.ops.composites.tracer import Tracer
from plait.ops.control import While
from plait.ops.effects import Draw
from plait.ops.sources import SizeValues
from plait.records import dataclass
from plait.runtime.plan import FailureKind

FEW = 8
MAX_UNROLLED = 64
_MAX_PEELED = 2
_MAX_ATTEMPTS = 10


class NeedsCounter(Undecidable):
    """Asks for these short loops to be unrolled, so that their counters are constants."""

    def __init__(self, loops: Collection[object]) -> None:
        super().__init__("this needs to know the counter of a loop")
        self.loops = loops


@dataclass(frozen=True, eq=False)
class Loop:
    """A loop to trace.

    `step` traces one iteration unless a jump is under way, and returns the loop's own condition.
    """

    step: Callable[[], Truth]
    status: Slot
    assigned: Sequence[Slot]  # the variables that are likely to change
    count: int | None  # the most iterations, if that is known or may turn out to be
    is_while: bool = False
    op: Callable[[Graph, tuple[Symbol, ...]], While] = While


def run_loop(trace: Trace, loop: Loop, go: Truth, peeled: int = 0) -> None:
    """Rolls a loop whose condition on entry is `go`, peeling or unrolling it where needed."""
    if go is False or goes_on(trace, loop.status) is False:
        return
    if goes_on(trace, loop.status) is not True:
        proceed(trace, loop.status, partial(run_loop, trace, loop, go, peeled))
        return
    try:
        with undone_on_error(trace, Undecidable):
            is_rolled = _Rolling(trace, loop, go, peeled < _MAX_PEELED).run()
    except Undecidable as error:
        is_for_another = isinstance(error, NeedsCounter) and loop not in error.loops
        is_long = loop.count is None or loop.count > MAX_UNROLLED
        if is_for_another or is_long or not _unroll(trace, loop, go):
            raise
        return
    if not is_rolled:
        choose(trace, go, lambda: run_loop(trace, loop, loop.step(), peeled + 1), lambda: None)


@contextmanager
def undone_on_error(trace: Trace, kind: type[Exception]) -> Iterator[None]:
    """Rolls the trace back on a `kind` of error, so the code can be traced in another way."""
    region, state, token = trace.region, dict(trace.state), trace.token
    regions, own, guards = trace.regions, trace.own_region, len(trace.guards)
    nodes, facts, memo = len(region.nodes), len(region.facts), dict(region.memo)
    try:
        yield
    except kind:
        del region.nodes[nodes:], region.facts[facts:]
        region.memo, trace.state, trace.token, trace.own_region = memo, state, token, own
        trace.reopen(regions)
        del trace.guards[guards:]
        raise


def _unroll(trace: Trace, loop: Loop, go: Truth) -> bool:
    for _ in range(MAX_UNROLLED + 1):
        if go is not True:
            break
        go = goes_on(trace, loop.status) is not False and loop.step()
    return go is False


@dataclass
class _Attempt:
    """One trace of a loop's body."""

    region: Region
    parameters: list[Tracer]
    varying: tuple[Symbol, ...]
    go: Truth  # the loop's own condition
    side: PathState
    token: Tracer
    has_dispatches: bool
    reads_settings: bool

    def scope(self) -> Visibility:
        scope = Visibility(self.region, self.parameters)
        scope.varying = self.varying
        return scope


class _Rolling:
    """The fixed-point iteration over one loop's body."""

    def __init__(self, trace: Trace, loop: Loop, go: Truth, may_peel: bool) -> None:
        self._trace, self._loop, self._go, self._may_peel = trace, loop, go, may_peel
        self._before = PathState(trace, dict(trace.state), is_outer=True)
        self._origin = trace.origin
        self._attempts: list[_Attempt] = []

    def run(self) -> bool:
        """Emits the loop, unless an iteration should be peeled off first."""
        trace, layouts = self._trace, self._layouts()
        initial, carriage = self._start(layouts)
        for _ in range(_MAX_ATTEMPTS):
            forget = copies.checkpoint(trace)
            last = self._attempt(layouts, carriage)
            if last is None or (self._may_peel and self._gains_by_peeling(last)):
                forget()
                return False
            try:
                wider = self._layouts()
            except Aliased:
                if self._may_peel:
                    return False
                raise
            if wider != layouts:
                forget()
                initial, carriage = self._start(layouts := wider)
                continue
            final = self._admit(last, layouts, carriage)
            if final is not None:
                self._emit(last, layouts, carriage, initial, final)
                return True
        trace.origin = self._origin
        raise Undecidable(self._instability())

    def _layouts(self) -> StateLayout:
        sides = [self._before, *(attempt.side for attempt in self._attempts)]
        meeting = PathJoin(self._trace, JoinKind.LOOP, self._before.state)
        return meeting.state(sides, meeting.changed(sides), self._loop.assigned)

    def _start(self, layouts: StateLayout) -> tuple[Parts, BlockArguments]:
        carriage = LoopArguments(self._trace)
        initial = flattened(layouts, self._before)
        carriage.admit(initial, Visibility(Region()))
        forget = copies.checkpoint(self._trace)
        for earlier in self._attempts:
            self._admit(earlier, layouts, carriage)
        forget()
        return initial, carriage

    def _admit(
        self, attempt: _Attempt, layouts: StateLayout, carriage: BlockArguments
    ) -> Parts | None:
        """The parts at the end of an attempt, or None if the block arguments had to widen."""
        with self._within(attempt.region, attempt.token, attempt.side):
            parts = carriage.conformed(flattened(layouts, attempt.side))
            attempt.token = self._trace.token
        return None if carriage.admit(parts, attempt.scope()) else parts

    @contextmanager
    def _within(self, region: Region, token: Tracer, side: PathState) -> Iterator[None]:
        trace, outer = self._trace, self._trace.token
        trace.state, trace.token, trace.origin = dict(side.state), token, self._origin
        try:
            with trace.inside(region):
                yield
        finally:
            trace.state, trace.token = dict(self._before.state), outer
        trace.origin = self._origin

    def _attempt(self, layouts: StateLayout, carriage: BlockArguments) -> _Attempt | None:
        """Traces the body once. Returns None if it never reaches the back edge."""
        trace, status = self._trace, self._loop.status
        (parameters, varying), token = carriage.parameters(), Tracer(trace, Value(TOKEN))
        dispatches: list[TaggedUnion] = []
        region = trace.new_region()
        region.memo.pop(RUNS_ONCE, None)
        region.memo |= {DISPATCHES: dispatches, INNERMOST: self._loop}
        with self._within(region, token, self._before):
            restore(trace, layouts, carriage.parts(parameters))
            trace.store(status, Sentinel.NEXT)
            trace.state.pop(trace.thrown, None)
            earlier, trace.touched = trace.touched, {}
            try:
                go = attempt(trace, lambda: _as_value(self._loop.step()))
            except Unreachable:
                return None
            finally:
                touched, trace.touched = trace.touched, earlier | trace.touched
            go = go.term if isinstance(go, Scalar) else go
            if go is False or go is Sentinel.ABSENT or goes_on(trace, status) is False:
                return None
            side = PathState(trace, trace.state)
            for slot in layouts:  # the next iteration changes what this one has frozen
                if self._before[slot] is not Sentinel.ABSENT:
                    require_changeable(slot)
            notes = bool(dispatches), not trace.settings.isdisjoint(touched)
            self._attempts.append(
                _Attempt(region, [*parameters, token], varying, go, side, trace.token, *notes)
            )
        return self._attempts[-1]

    def _gains_by_peeling(self, last: _Attempt) -> bool:
        """Whether a variable starts with a type that it never has again, at a cost."""
        for slot, start in self._before.state.items():
            end = last.side[slot]
            if end is start or end is Sentinel.ABSENT or slot is self._loop.status:
                continue
            starts, ends = (x.options if isinstance(x, TaggedUnion) else (x,) for x in (start, end))
            if not set(map(kind_of, starts)) <= set(map(kind_of, ends)):
                is_cheap = all(
                    x is None or x is Sentinel.UNBOUND or is_number(x) for x in (*starts, *ends)
                )
                if not is_cheap or (last.has_dispatches and start is not Sentinel.UNBOUND):
                    return True
        return False

    def _emit(
        self,
        last: _Attempt,
        layouts: StateLayout,
        carriage: BlockArguments,
        initial: Parts,
        final: Parts,
    ) -> None:
        trace, status = self._trace, self._loop.status
        with self._within(last.region, last.token, last.side):
            thrown = trace.state.get(trace.thrown)
            is_calm = thrown is None or thrown.is_among(lambda option: option is None)
            flags = [x for x in (last.go, goes_on(trace, status), is_calm) if isinstance(x, Tracer)]
            go = reduce(operator.and_, flags) if flags else self._term(True)
            if is_endless := not flags and self._go is True:
                trace.effect(Draw())  # any effect: passes drop a loop with none if nothing reads it
            results = [go, *carriage.terms(final), trace.token]
        inputs = [self._term(self._go), *carriage.terms(initial), trace.token]
        parameters = [x.value for x in last.parameters]
        if self._loop.is_while and last.reads_settings and not _varies(go.value, last):
            raise CompileError(
                "only another thread could end this loop, by changing an object that compiled "
                "code reads once for each call. Put the loop around the compiled function."
            )
        if results[-1] is last.parameters[-1]:  # it has no effect
            del parameters[-1], results[-1], inputs[-1]
        (body,), captured = close(parameters, [(last.region, [x.value for x in results])])
        op = self._loop.op(body, last.varying)
        outputs = trace.control(op, *inputs, *(Tracer(trace, x) for x in captured))
        if outputs and outputs[-1].type == TOKEN:
            trace.token = outputs.pop()
        restore(trace, layouts, carriage.parts(outputs))
        if self._go is True:
            self._forget_start(last, layouts)
        resume(trace)
        if self._go is True and last.go is True:  # only a jump ends it
            if is_endless or trace.load(status) is Sentinel.NEXT:
                trace.refuse(FailureKind.VALUE, "an endless loop has ended")
            trace.store(status, narrowed(trace, trace.load(status), without(Sentinel.NEXT)))

    def _forget_start(self, last: _Attempt, layouts: StateLayout) -> None:
        """The loop is entered, so each variable has a type that the body leaves it with."""
        state = self._trace.state
        for slot in layouts:
            value, end = state[slot], last.side[slot]
            if isinstance(value, TaggedUnion) and (is_number(end) or isinstance(end, Dynamic)):
                state[slot] = next(x for x in value.options if kind_of(x) == kind_of(end))

    def _term(self, truth: Truth) -> Tracer:
        return truth if isinstance(truth, Tracer) else self._trace.constant(truth)

    def _instability(self) -> str:
        sides = [self._before, *(attempt.side for attempt in self._attempts)]
        for slot in sides[-1].state:
            shown = list(dict.fromkeys(t for side in sides for t in _described(side[slot])))
            if slot.name and len(shown) > _MAX_ATTEMPTS // 2:
                return (
                    f"`{slot.name}` has another type on every pass of this loop: "
                    f"{', '.join(shown[:2])}, ... A compiled array keeps its rank, and a tuple its "
                    "length. Collect the values in a list, and join them after the loop."
                )
        return "the types in this loop change on every pass. Collect growing values in a list."


def _as_value(truth: Truth) -> Abstract:
    return flag(truth) if isinstance(truth, Tracer) else truth


def _varies(value: Value, body: _Attempt) -> bool:
    """Whether a value of a loop's body may differ between its iterations."""
    pending, seen = [value], {value}
    parameters, scope = {x.value for x in body.parameters}, body.scope()
    while pending:
        if (value := pending.pop()) in parameters:
            return True
        if value.node and scope.hides(Tracer(body.token.composer, value)):
            sizes = value.op.values if isinstance(value.op, SizeValues) else ()
            if isinstance(value.op, Control) or any(map(scope.hides, sizes)):
                return True
            pending += (x for x in value.node.inputs if x not in seen)
            seen.update(value.node.inputs)
    return False


def _described(value: Abstract) -> list[str]:
    if isinstance(value, TaggedUnion):
        return [shown for option in value.options for shown in _described(option)]
    if isinstance(value, tuple):
        return [f"a tuple of {len(value)}"]
    return [f"an array of rank {value.ndim}" if is_array(value) else type_of(value).__name__]
