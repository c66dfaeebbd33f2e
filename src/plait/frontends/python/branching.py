"""Follows each arm of a branch that only the running program decides, and joins their states."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TypeAlias, cast

from plait.errors import CompileError
from plait.frontends.python.carrying import Carriage, Parts, Scope
from plait.frontends.python.layouts import Side
from plait.frontends.python.meeting import Meeting, Place, StateLayout, flattened, restore
from plait.frontends.python.objects import Box, Either, Marker
from plait.frontends.traced.errors import BUILT_IN, is_program_error
from plait.frontends.traced.faults import LIMITS, Cause, Fault
from plait.frontends.traced.trace import Slot, Trace, Unreachable
from plait.frontends.traced.values import Abstract, Part
from plait.ir.assumptions import Misfit
from plait.ir.compound import ANY, FLAG, TOKEN, Type, map_sizes
from plait.ir.graph import Node, Value
from plait.ir.nesting import Region, close
from plait.ir.scopes import live_nodes
from plait.ir.sizes import LARGEST, bounds
from plait.ir.types import DType
from plait.ops.composites.terms import Term, where
from plait.ops.control import If
from plait.ops.elementwise import Cast, Elementwise, Select
from plait.ops.sources import Constant, SizeValues, constant_of

Truth: TypeAlias = bool | Term
Arm: TypeAlias = Callable[[], Abstract]

DISPATCHES = "dispatches"
"""In a loop's memo, the values whose type the body had to ask for."""

_MOST_SPECULATED_NODES = 14


def attempt(trace: Trace, work: Arm) -> Abstract:
    """Does the work of a region. An error of the program's is compiled in."""
    region, operation = trace.own_region, trace.operation
    trace.own_region = trace.region
    try:
        return work()
    except (*BUILT_IN, Misfit) as error:
        if not is_program_error(error):
            raise
        is_certain = trace.budget and len(trace.regions) == 1
        if is_certain and isinstance(error, TypeError | AttributeError) and not trace.strict:
            # More often than the program's mistake, it is a use that no rule has foreseen.
            raise CompileError(f"every such call would raise {error!r}") from error
        plain = ValueError(str(error)) if isinstance(error, Misfit) else error
        fault = Fault.of(plain, Cause.WORDED if str(error) in LIMITS else Cause.SIZES)
        return trace.fail(fault)
    finally:
        trace.own_region, trace.operation = region, operation


def choose(trace: Trace, truth: Truth, then: Arm, otherwise: Arm) -> Abstract:
    if isinstance(truth, Term) and (known := constant_of(truth.value)) is not None:
        truth = bool(known)
    if isinstance(truth, bool):
        return then() if truth else otherwise()
    return branch(trace, truth, [otherwise, then])


def dispatch(trace: Trace, either: Either, work: Callable[[Abstract], Abstract]) -> Abstract:
    """Does the work for whichever option it holds."""
    cast(list[Either], trace.region.memo.get(DISPATCHES, [])).append(either)
    return branch(trace, either.tag, [partial(work, option) for option in either.options])


def narrowed(trace: Trace, value: Abstract, change: Callable[[Abstract], Abstract]) -> Abstract:
    """Changes markers into other markers. `ABSENT` says that the value cannot be that one."""
    if not isinstance(value, Either):
        return change(value)
    changed = list(map(change, value.options))
    kept = list(dict.fromkeys(x for x in changed if x is not Marker.ABSENT))
    if len(kept) < 2:
        return kept[0]
    if len(kept) == len(changed):
        return Either(value.tag, tuple(kept))
    tests = [cast(Term, value.is_among(lambda x: change(x) is k)) for k in kept[1:]]  # noqa: B023
    tag = tests[0] if len(kept) == 2 else trace.constant(0, DType.INT64)
    for n, test in enumerate(tests if len(kept) > 2 else (), 1):
        tag = where(test, n, tag)
    return Either(tag, tuple(kept))


def goes_on(trace: Trace, status: Slot) -> Truth:
    """Whether no `break`, `continue` or `return` is under way."""
    value = trace.load(status)
    if isinstance(value, Either):
        return value.is_among(lambda option: option is Marker.NEXT)
    return value is Marker.NEXT


def proceed(trace: Trace, status: Slot, work: Arm, otherwise: Arm = lambda: None) -> Abstract:
    """Does the work unless a jump is under way."""
    value = trace.load(status)

    def going() -> Abstract:
        trace.store(status, Marker.NEXT)
        return work()

    def leaving() -> Abstract:
        trace.store(status, narrowed(trace, value, without(Marker.NEXT)))
        return otherwise()

    return choose(trace, goes_on(trace, status), going, leaving)


def without(marker: Marker) -> Callable[[Abstract], Abstract]:
    return lambda option: Marker.ABSENT if option is marker else option


@dataclass
class _Way:
    region: Region
    token: Term
    side: Side | None  # None if it raises

    @cached_property
    def scope(self) -> Scope:
        return Scope(self.region)


class _Partial(Scope):
    """For a part that other ways make up. A length that only this way has checked stays in it."""

    def __init__(self, trace: Trace, scope: Scope) -> None:
        super().__init__()
        self._is_known, self._scope = trace.assumptions.is_known, scope

    def hides(self, part: Part) -> bool:
        return self._scope.hides(part)

    def outer(self, type: Type) -> Type:
        outer = self._scope.outer(type)
        return map_sizes(outer, lambda size: size if self._is_known(size) else ANY)


def branch(trace: Trace, selector: Term, arms: Sequence[Arm]) -> Abstract:
    """The value that the chosen arm gives. An index is known to be in range."""
    before, token, origin, result = trace.state, trace.token, trace.origin, Slot()
    ways = []
    for arm in arms:
        trace.state, trace.token, trace.origin = dict(before), token, origin
        with trace.inside(region := trace.new_region()):
            try:
                trace.store(result, attempt(trace, arm))
                ways.append(_Way(region, trace.token, Side(trace, trace.state)))
            except Unreachable:
                ways.append(_Way(region, trace.token, None))
    trace.origin = origin
    sides = [way.side for way in ways if way.side]
    meeting = Meeting(trace, Place.BRANCH, before)
    layouts = meeting.state(sides, meeting.changed(sides))
    carriage = Carriage(trace, repeats=False)
    try:
        results = _results(trace, ways, layouts, carriage)
    finally:  # an int may be too large to carry, and that is raised outside the arms
        trace.token = token
    outputs = _emit(trace, selector, ways, results)
    if not sides:
        raise Unreachable
    trace.state = {
        slot: value
        for slot, value in before.items()
        if isinstance(slot, Box) or any(slot in side.state for side in sides)
    }
    restore(trace, layouts, carriage.parts(outputs))
    return trace.state.pop(result)


def _results(
    trace: Trace, ways: Sequence[_Way], layouts: StateLayout, carriage: Carriage
) -> list[list[Value]]:
    """What each way hands on to where they meet."""
    given: list[Parts] = [{} for _ in ways]
    for way, parts in zip(ways, given, strict=True):
        if way.side:
            trace.state, trace.token = dict(way.side.state), way.token
            with trace.inside(way.region):
                parts.update(carriage.conformed(flattened(layouts, way.side)))
            way.token = trace.token
    for way, parts in zip(ways, given, strict=True):
        common = {path: x for path, x in parts.items() if all(path in other for other in given)}
        carriage.admit(common, way.scope)
        rest = {path: x for path, x in parts.items() if path not in common}
        carriage.admit(rest, _Partial(trace, way.scope))
    results = []
    for way, parts in zip(ways, given, strict=True):
        trace.token = way.token
        with trace.inside(way.region):
            results.append([x.value for x in carriage.terms(parts)])
        way.token = trace.token
    return results


def _emit(
    trace: Trace, selector: Term, ways: Sequence[_Way], results: list[list[Value]]
) -> list[Term]:
    if selector.type == FLAG and all(x.is_tensor and not x.rank for x in results[0]):
        nodes = [live_nodes(w.region.nodes, r) for w, r in zip(ways, results, strict=True)]
        work = [node for node in (*nodes[0], *nodes[1]) if not isinstance(node.op, Constant)]
        if len(work) <= _MOST_SPECULATED_NODES and all(
            _is_slight(node) or node in trace.requirements for node in work
        ):
            _speculate(trace, nodes[0], selector)
            _speculate(trace, nodes[1], ~selector)
            pairs = zip(*results, strict=True)
            return [where(selector, Term(trace, b), Term(trace, a)) for a, b in pairs]
    has_effects = any(way.token is not trace.token for way in ways)
    for way, values in zip(ways if has_effects else (), results, strict=False):
        values.append(way.token.value)
    graphs, captured = close((), zip((way.region for way in ways), results, strict=True))
    outputs = trace.control(If(tuple(graphs)), selector, *(Term(trace, x) for x in captured))
    if outputs and outputs[-1].type == TOKEN:
        trace.token = outputs.pop()
    return outputs


def _speculate(trace: Trace, nodes: Sequence[Node], is_untaken: Term) -> None:
    """Does an arm's work whether it is taken or not. Only its checks ask."""
    origin = trace.origin
    for node in nodes:
        if node in trace.requirements:
            trace.origin = node.origin
            trace.emit_check(Term(trace, node.inputs[0]) | is_untaken, trace.requirements[node])
        else:
            trace.keep(node)
    trace.origin = origin


def _is_slight(node: Node) -> bool:
    """Whether it costs less to do it on both paths than to branch, and is as safe."""
    match node.op:
        case SizeValues(values=(size,)):
            return all(abs(end) <= LARGEST for end in bounds(size))
        case Elementwise(cost=cost):
            return cost <= 2 and not node.output.rank
    return isinstance(node.op, Constant | Select | Cast) and not node.output.rank
